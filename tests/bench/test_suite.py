import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import bsviz
from bsviz.bench import baselines
from bsviz.bench.checker import Checker
from bsviz.bench.machine import random_tensors
from bsviz.bench.records import CUT_SHORT, Timing, Workload
from bsviz.bench.suite import cases, experiments, fa4_job, recording, tables, workers
from bsviz.bench.suite.records import DENSE, FA4, FUSED, OURS, Point, gain_over_faster_peer
from bsviz.bench.verify import verify
from bsviz.progress import silent
from specs import make, window

CPU = torch.device("cpu")
GROUPED = Workload(2, 4, 8, "float32", backward=True, backend="torch", key_heads=2)


def point(series, **medians):
    timings = {name: Timing(name, ms, ms, ms, ms, 0) for name, ms in medians.items()}
    return Point(series, 0, Workload(), seq_len=8192, timings=timings)


def suite_of(points, **parts):
    return replace(
        recording.shipped().suite,
        forward=points,
        forward_and_backward=points,
        changed_pattern_ms={each.series: 1 for each in points},
        **parts,
    )


def headline(suite):
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "update_figures.py")
    return script["headline"](suite)


def test_the_model_cases_have_the_models_shapes():
    suite = cases.suite_cases(Workload())
    shapes = [
        (case.workload.heads, case.workload.group, case.workload.head_size) for case in suite[8:]
    ]
    assert shapes == [(64, 8, 64), (32, 4, 128), (16, 2, 256), (32, 1, 64)]
    assert len({case.series for case in suite + cases.small_block_cases(Workload())}) == 14


def test_flash_attention_gets_its_own_path_exactly_where_that_has_the_same_pairs():
    suite = cases.suite_cases(Workload(), 2048)
    assert [fa4_job.own_path(case.pattern) for case in suite[:8]] == [None] * 8
    for case in suite[8:]:
        options, tokens = fa4_job.own_path(case.pattern), case.pattern.seq_len
        before = options.get("window_size", (tokens, 0))[0]
        expected = np.tri(tokens, dtype=bool) & ~np.tri(tokens, k=-before - 1, dtype=bool)
        assert options["causal"]
        assert np.array_equal(case.pattern.token_mask(), expected)
    assert fa4_job.own_path(suite[8].pattern.replace(documents=[1000, 1048])) is None


def test_grouped_heads_are_checked_against_their_own_keys():
    pattern = make(48, 8, window(1), causal=True, documents=[16, 16, 16])
    tensors = random_tensors(pattern, GROUPED, CPU)
    checker = Checker(pattern, GROUPED, tensors)
    assert [len(each[0]) for each in tensors] == [4, 2, 2, 4]
    assert verify(pattern, GROUPED).ok
    interleaved = checker.run(
        lambda q, k, v: bsviz.attention(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1), pattern)
    )
    assert not any(error.within_tolerance for error in checker.errors(interleaved).values())
    names = {each.name for each in baselines.dense_contenders(pattern, GROUPED, tensors)}
    assert {"SDPA flash, by document", "SDPA flash, ignoring documents"} <= names
    with pytest.raises(bsviz.PatternError, match="key_heads must divide"):
        replace(GROUPED, key_heads=3)


def test_a_peer_that_cannot_run_is_named_and_the_rest_is_timed(monkeypatch):
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    case = cases.Case("toy", 0, replace(GROUPED, backward=False), make(32, 8, window(1)))
    points = experiments.measure_beside_peers([case], False, silent)
    assert [each.workload.backward for each in points] == [False, True]
    for each in points:
        assert {OURS, DENSE} <= set(each.timings)
        assert list(each.not_measured) == [FA4]


def test_one_candidate_that_was_cut_short_leaves_its_contender_unmeasured():
    fast, slow = (Timing("", ms, ms, ms, ms, 0) for ms in (1, 2))
    assert min([slow, "does not compile", fast], key=workers.rank) == fast
    assert min([fast, CUT_SHORT], key=workers.rank) == CUT_SHORT


def test_the_headline_is_against_the_faster_peer_of_each_case_and_names_the_losses():
    points = [
        point("A, 64/64", bsviz=1, flex=8, fa4=9, dense=10),
        point("B, 128/256", bsviz=2, flex=6, fa4=1, dense=10),
        point("C, 32/64", bsviz=1, flex=2, dense=10),
    ]
    points[2].not_measured[FA4] = "its blocks are too small"
    assert gain_over_faster_peer(points) == pytest.approx(2)
    assert gain_over_faster_peer([*points, point("D", bsviz=1)]) is None
    suite = suite_of(points, small_blocks=points[2:])
    text = headline(suite)
    assert "deterministic" not in text
    assert "FlashAttention-4 (which ran 2 of the 3)." in text
    assert "| Forward | **2.000×** | 0.50× to 8.00× | B, 128/256: 0.50× |" in text
    assert "Over FlexAttention alone, the means are 3.634× forward" in text
    rows = tables.suite_tables(suite)["Forward, ms"]
    assert [row["Over the faster peer"] for row in rows] == ["8.00×", "0.50×", "2.00×", "2.000×"]
    (gap,) = tables.suite_gaps(suite)
    assert gap.startswith("FlashAttention-4 was not measured on C, 32/64, forward")


def test_the_headline_names_a_win_that_is_within_the_noise():
    close, clear = (point(name, bsviz=1, flex=1.1, dense=10) for name in ("A, 64/64", "B, 64/64"))
    close.timings["flex"] = replace(close.timings["flex"], low_ms=0.9)
    assert "1.10× | A, 64/64: equal within the noise |" in headline(suite_of([close, clear]))


def test_the_fused_pass_counts_only_where_it_is_faster_and_never_hides_the_default():
    points = [
        point("A, 128/128", bsviz=4, flex=2, dense=10, **{FUSED: 1}),
        point("B, 128/64", bsviz=2, flex=1, dense=10, **{FUSED: 4}),
        point("C, 64/64", bsviz=1, flex=8, dense=10),
    ]
    text = headline(suite := suite_of(points))
    losses = "A, 128/128: 0.50×<br>B, 128/64: 0.50×"
    assert f"| With backward | **1.260×** | 0.50× to 8.00× | {losses} |" in text
    assert "`deterministic=False` | **2.000×** | 0.50× to 8.00× | B, 128/64: 0.50× |" in text
    rows = tables.suite_tables(suite)["Forward and backward with deterministic=False, ms"]
    assert [row["Over the default"] for row in rows] == ["4.00×", "0.50×", ""]


def test_the_cases_with_equal_pairs_differ_only_in_their_block_size():
    found = {}
    for case in cases.equal_pair_cases(Workload(), 8192):
        assert case.x == case.pattern.block_size
        found.setdefault((case.series, case.workload), []).append(case.pattern)
    assert len(found) == 4
    for patterns in found.values():
        assert [each.block_size for each in patterns] == [16, 32, 64, 128]
        assert len({bsviz.work(each).allowed_pairs for each in patterns}) == 1
