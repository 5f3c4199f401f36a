import json
from dataclasses import replace

import pytest
import torch

from bsviz.bench.baselines import NotMeasuredError
from bsviz.bench.checker import listed_pairs
from bsviz.bench.machine import seeded_tensors
from bsviz.bench.records import MISMATCH, Timing
from bsviz.bench.suite import recording, workers
from bsviz.bench.suite.loops import cases, choosing, decoding, host_time, measuring, tables
from bsviz.bench.suite.records import (
    DENSE,
    FLEX,
    FUSED,
    NSA,
    OURS,
    VARLEN,
    Ceilings,
    LoopPoint,
    Loops,
    Stamp,
)
from bsviz.cli import main

CPU = torch.device("cpu")
STANDARD = cases.standard_loops()


def toy(loop):
    small = {"heads": 4, "key_heads": loop.workload.key_heads and 2, "head_size": 8}
    workload = replace(loop.workload, batch=min(2, loop.workload.batch), dtype="float32", **small)
    tokens = 512 if cases.KINDS[loop.kind].is_decoding else 64
    return replace(loop, workload=workload, tokens=tokens, block_size=8, count=3)


def standard(kind):
    """The largest loop of that kind."""
    return [loop for loop in STANDARD if loop.kind == kind][-1]


def test_every_loop_is_checked_timed_printed_and_recorded(monkeypatch, tmp_path, capsys):
    loops = [toy(standard(kind)) for kind in cases.KINDS]
    monkeypatch.setattr(cases, "standard_loops", lambda: loops)
    monkeypatch.setattr(measuring, "resolve", lambda *needs: "torch")
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = tmp_path / "recording.json"
    path.write_bytes(recording.SHIPPED_PATH.read_bytes())
    assert main(["bench", "--loops", "--json", "--record", str(path)]) == 0

    kept = recording.read(path)
    assert kept.suite == recording.shipped().suite
    for point in kept.loops.points:
        contenders = {OURS, *cases.KINDS[point.loop.kind].peers}
        if point.loop.kind == cases.TOP_BLOCKS and point.loop.workload.backward:
            contenders.add(FUSED)
        assert set(point.not_measured) == contenders & {FLEX, NSA, VARLEN}
        assert set(point.timings) == contenders - {FLEX, NSA, VARLEN}
    printed = json.loads(capsys.readouterr().out)["loops"]["points"]
    assert [each["bandwidth_share"] is not None for each in printed] == [True] * 2 + [False] * 4
    assert [len(rows) for rows in tables.loop_tables(kept.loops).values()] == [3, 4, 2]
    assert len(tables.gaps(kept.loops)) == 3


@pytest.mark.parametrize(
    ("kind", "methods"),
    [
        (cases.DECODE_BLOCKS, decoding.chosen_blocks),
        (cases.DECODE_WINDOW, decoding.window_pattern),
        (cases.DECODE_WINDOW, decoding.sliced_cache),
        (cases.DOCUMENTS, host_time.new_pattern),
    ],
)
def test_a_step_that_attends_other_keys_is_not_timed(kind, methods):
    def next_step(*inputs):
        return [method._replace(steps=method.steps[1:]) for method in methods(*inputs)]

    with pytest.raises(NotMeasuredError, match=MISMATCH):
        measuring.LoopJob(toy(standard(kind)), OURS, next_step).prepare()


def test_decoding_steps_share_no_keys_and_together_overflow_the_l2_cache():
    loop = STANDARD[0]
    sets = decoding.block_sets(loop, torch.empty(1, 8, 0, 0))
    assert {len(head.unique()) for head in torch.cat(sets, 3)[0]} == {len(sets) * loop.count}
    windows = decoding.windows(loop)
    keys = {key for window in windows for key in window}
    assert len(keys) == len(windows) * 4096
    assert max(keys) < loop.tokens
    assert cases.bytes_read(loop) == 2 * 8 * 4096 * 128 * 2
    assert min(len(sets), len(windows)) * cases.bytes_read(loop) > 4 * 60e6


def test_no_packing_of_documents_is_timed_twice():
    loops = [loop for loop in STANDARD if loop.kind == cases.DOCUMENTS]
    packings = {tuple(each) for loop in loops for each in host_time.packings(loop)}
    assert len(packings) == 2 * host_time.PACKINGS
    assert {(len(each), sum(each), min(each) > 0) for each in packings} == {(32, 32_768, True)}


@pytest.mark.parametrize("backward", [False, True])
def test_flex_gets_the_same_blocks_and_masks_only_the_diagonal(backward):
    loop = toy(standard(cases.TOP_BLOCKS))
    q, k, *_ = seeded_tensors(loop.workload, 64, 64, CPU)
    blocks = choosing.choose(loop, q, k, 8)
    mask, tokens = choosing.block_mask(blocks, 8, backward), torch.arange(64)
    for head in range(4):
        pairs = listed_pairs(blocks, 8, 8, causal=True)(0, head, tokens[:, None], tokens)
        assert torch.equal(mask.to_dense()[0, head].bool(), pairs.view(8, 8, 8, 8).any(3).any(1))
    assert (mask.kv_num_blocks == 1).all()
    assert (mask.kv_indices[..., 0] == torch.arange(8)).all()
    assert (mask.q_indices is not None) == backward


def test_the_table_gives_the_share_of_bandwidth_and_shows_a_loss():
    timings = {
        name: Timing(name, ms, ms, ms, 0.5, 0) for name, ms in {OURS: 0.02, DENSE: 0.01}.items()
    }
    point = LoopPoint(STANDARD[0], False, 20_000_000, timings)
    ((row,),) = tables.loop_tables(Loops(Stamp("", "", {}), Ceilings(1, 4000), [point])).values()
    assert (row["Share of bandwidth"], row["Device speedup"]) == ("25.0%", "0.50×")


def test_a_recording_from_before_the_loops_still_opens(tmp_path):
    def without_newer_keys(fields):
        newer = ("loops", "small_blocks", "key_heads")
        return {name: value for name, value in fields.items() if name not in newer}

    old = json.loads(recording.SHIPPED_PATH.read_bytes(), object_hook=without_newer_keys)
    (tmp_path / "old.json").write_text(json.dumps(old))
    opened = recording.read(tmp_path / "old.json")
    assert (opened.loops, opened.suite.small_blocks) == (None, [])
    assert opened.suite.forward[0] == recording.shipped().suite.forward[0]


def test_the_loops_need_a_gpu_and_refuse_sizes(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["bench", "--loops"]) == 3
    assert main(["bench", "--loops", "--batch", "2"]) == 2
    assert "leave out batch" in capsys.readouterr().err
