import csv
import io
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

import bsviz
from bsviz.bench.records import CUT_SHORT, MISMATCH, Timing, Workload
from bsviz.bench.suite import cases, experiments, flex_tuning, measuring, recording, tables, workers
from bsviz.bench.suite.findings import findings
from bsviz.bench.suite.loops import measuring as loop_measuring
from bsviz.bench.suite.records import DENSE, FLEX, OURS, Point, Stamp, Sweep, gain_over_flex
from bsviz.cli import main
from bsviz.compute import blockwise
from bsviz.compute.execution import Execution
from bsviz.integrations.flex import fastest_block_mask
from bsviz.progress import silent
from specs import make, window

SMALL = Workload(heads=1, head_size=16, dtype="float32", backend="torch")


def point(x, **medians):
    timings = {name: Timing(name, ms, ms, ms, ms, 0) for name, ms in medians.items()}
    return Point("", x, Workload(), execution=Execution("triton", (64, 64), 10**7), timings=timings)


def test_the_derived_metrics():
    assert point(1, bsviz=0.1).forward_tflops == pytest.approx(4 * 1e7 * 16 * 64 / 1e-4 / 1e12)
    points = [point(1, bsviz=1, flex=4), point(2, bsviz=2, flex=2)]
    assert gain_over_flex(points) == 2
    assert gain_over_flex([*points, point(3, bsviz=1)]) is None


@pytest.mark.parametrize(
    ("dense", "start"), [([2, 0.5, 2, 3], 2), ([2, 2, 2, 0.5], None), ([2] * 4, 0)]
)
def test_sparse_wins_only_from_where_it_keeps_winning(dense, start):
    points = [point(x, bsviz=1, dense=ms) for x, ms in enumerate(dense)]
    assert Sweep(Stamp("", "", {}), "length", {}, points).wins_from() == start


def test_a_lead_within_the_spread_is_no_win():
    close = point(1024, bsviz=0.0140)
    close.timings[DENSE] = Timing(DENSE, 0.01405, 0.0139, 0.01408, 0, 0)
    points = [
        point(256, bsviz=2, dense=1),
        point(512, bsviz=1, dense=2),
        close,
        point(2048, bsviz=1, dense=2),
    ]
    assert str(findings(Sweep(Stamp("", "", {}), "length", {}, points))) == (
        "From **2,048 tokens** on, sparse wins at every length that was timed. **Dense attention "
        "wins** at 256 tokens. It is too close to call at 1,024 tokens."
    )


@pytest.mark.parametrize("causal", [False, True])
def test_the_sweeps_hit_the_densities_that_they_aim_at(causal):
    pattern = bsviz.preset("tridiagonal", 2048, 8, causal=causal)
    by_density = cases.SWEEPS["density"].cases(pattern, SMALL)
    assert [case.x for case in by_density] == pytest.approx(cases.BLOCK_FRACTIONS, abs=0.01)
    both = [case.x for case in cases.SWEEPS["scatter"].cases(pattern, SMALL)]
    assert both[:5] == pytest.approx(both[5:], rel=0.02)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (make(200, 64, window(1)), "noop_mask"),
        (make(200, 64, window(1), causal=True), "_causal"),
        (cases.suite_cases(SMALL, 2048)[4].pattern, "causal"),
        (make(200, 64, window(9, "tokens", dilation=2)), "look_up"),
        (make(200, 24, window(1)), "look_up"),
    ],
)
def test_flex_gets_the_cheapest_mask_that_is_right(pattern, name):
    mask = fastest_block_mask(pattern, 64, "cpu")
    index = torch.arange(pattern.seq_len)
    in_partial = mask.mask_mod(torch.tensor(0), 0, index[:, None], index)

    def listed(counts, columns):
        grid = np.zeros(columns.shape[2:], bool)
        for row, count in enumerate(counts[0, 0]):
            grid[row, columns[0, 0, row, :count].numpy()] = True
        return torch.from_numpy(grid)[index[:, None] // 64, index // 64]

    partial = listed(mask.kv_num_blocks, mask.kv_indices)
    full = listed(mask.full_kv_num_blocks, mask.full_kv_indices)
    assert mask.mask_mod.__name__ == name
    assert not (partial & full).any()
    assert np.array_equal(full | (partial & in_partial), pattern.token_mask())


def test_a_point_that_cannot_be_made_is_marked_and_the_name_stays_text(monkeypatch):
    monkeypatch.setattr(cases, "LENGTHS", (64, 128))
    pattern = make(128, 16, window(0), add_blocks=[[7, 0]], name='=cmd(),"x"')
    sweep = experiments.run_sweep(pattern, "length", SMALL)
    assert "blocks run from 0 to 3" in sweep.points[0].not_measured[OURS]
    rows = list(csv.DictReader(io.StringIO(tables.sweep_csv(sweep))))
    assert [(row["contender"], bool(row["median_ms"])) for row in rows] == [
        (OURS, False),
        (OURS, True),
        (DENSE, True),
    ]
    assert {row["started_from"] for row in rows} == {"'" + pattern.name}


def test_a_wrong_result_is_not_timed(monkeypatch, capsys):
    monkeypatch.setattr(blockwise, "forward", lambda plan, options, q, k, v: (v, None))
    monkeypatch.setattr(cases, "LENGTHS", (64,))
    arguments = ["bench", "dense", "--seq-len", "64", "--backend", "torch"]
    assert main(arguments) == main([*arguments, "--sweep", "length"]) == 1
    assert MISMATCH in capsys.readouterr().out


def test_a_recording_gains_parts_and_no_other_file_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "LENGTHS", (64,))
    path = tmp_path / "record.json"
    arguments = [
        "bench",
        "diagonal",
        "--seq-len",
        "128",
        "--backend",
        "torch",
        "--record",
        str(path),
    ]
    assert (
        main([*arguments, "--sweep", "length"]) == main([*arguments, "--sweep", "breakdown"]) == 0
    )
    kept = recording.read(path)
    assert (list(kept.sweeps), kept.breakdown.blocks_a_row) == (["length"], [1, 1])
    path.write_text('{"seq_len": 8}')
    assert main([*arguments, "--sweep", "length"]) == 2
    assert path.read_text() == '{"seq_len": 8}'
    with pytest.raises(bsviz.PatternError, match=r"is not a recording \(seq_len: "):
        recording.read(path)


@pytest.mark.parametrize("flags", [["--suite"], ["--loops"], ["--sweep", "density"]])
def test_a_run_that_was_cut_short_replaces_no_complete_one(flags, tmp_path, monkeypatch, capsys):
    broken = recording.read(recording.SHIPPED_PATH)
    for part in (broken.suite, broken.loops, broken.sweeps["density"]):
        part.points[0].timings.pop(FLEX, None)
        part.points[0].store(FLEX, CUT_SHORT)
    monkeypatch.setattr(experiments, "run_suite", lambda *given: broken.suite)
    monkeypatch.setattr(loop_measuring, "run_loops", lambda *given: broken.loops)
    monkeypatch.setattr(experiments, "run_sweep", lambda *given: broken.sweeps["density"])
    complete, new = tmp_path / "complete.json", tmp_path / "new.json"
    recording.write(complete, recording.shipped())

    assert main(["bench", *flags, "--record", str(complete)]) == 2
    assert recording.read(complete) == recording.shipped()
    printed = capsys.readouterr()
    assert CUT_SHORT in printed.out
    assert f"keeps its earlier results for {' '.join(flags)}" in printed.err
    for _ in range(2):
        assert main(["bench", *flags, "--record", str(new)]) == 0
        assert CUT_SHORT in new.read_text()


def test_documents_repeat_along_the_length_sweep():
    swept = cases.SWEEPS["length"].cases(make(400, 16, documents=[300, 100]), SMALL)
    assert [case.pattern.documents for case in swept[:2]] == [(256,), (300, 100, 112)]


def test_flex_is_not_reported_if_its_tuning_is_cut_short(monkeypatch):
    class Dying(workers.Child):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.kill()

    monkeypatch.setattr(workers, "Child", Dying)
    with workers.Workers([0]) as pool:
        (found,) = flex_tuning.flex_timings([(make(64, 64), SMALL)], pool, silent)
    assert "cut short" in found


class FakeWorkers:
    """Each job takes `ms(length, uses TMA, prescales)`, and longer unless it has three stages."""

    start = staticmethod(list)

    def __init__(self, ms):
        self.ms = ms

    def results(self, jobs, report):
        return [Timing("", *[self.time_of(job)] * 4, 0) for job in jobs]

    def time_of(self, job):
        options = job.options
        ms = self.ms(job.pattern.seq_len, options["fwd_USE_TMA"], "fwd_PRESCALE_QK" in options)
        return ms + 0.5 * (options["fwd_num_stages"] != 3)


@pytest.mark.parametrize("block_size", [16, 32, 64, 128])
@pytest.mark.parametrize("head_size", [64, 256])
@pytest.mark.parametrize("best_tma", [False, True])
def test_flex_tuning_finds_tiles_that_win_only_with_a_shortcut(block_size, head_size, best_tma):
    def ms(length, tma, prescales):
        if tma == best_tma:
            return 8 if prescales else 11
        return 10

    job = make(256, block_size), replace(SMALL, head_size=head_size)
    (found,) = flex_tuning.flex_timings([job], FakeWorkers(ms), silent)
    assert found.median_ms == 8


def test_flex_is_tuned_at_every_point_of_a_sweep(monkeypatch):
    def ms(length, tma, prescales):
        return 10 - tma - prescales if length == 64 else 20 + tma + prescales

    monkeypatch.setattr(cases, "LENGTHS", (64, 128))
    monkeypatch.setattr(measuring, "workers_for", lambda jobs: nullcontext(FakeWorkers(ms)))
    sweep = experiments.run_sweep(make(128, 64, window(0)), "length", SMALL, flex=True)
    assert [each.median(FLEX) for each in sweep.points] == [8, 20]
    assert not any("tuned only" in gap for gap in tables.sweep_gaps(sweep))


def test_a_recording_says_if_flex_was_tuned_at_one_point_only():
    def gaps(*points):
        return tables.sweep_gaps(Sweep(Stamp("", "", {}), "length", {}, list(points)))

    first, second = point(1, bsviz=1, flex=2), point(2, bsviz=1, flex=2)
    assert "“Over Flex” can be too high" in gaps(first, second)[0]
    assert gaps(first, replace(second, block_size=16)) == gaps(point(1), point(2)) == []


def test_the_recorded_kernels_stay_under_the_recorded_ceilings():
    suite = recording.shipped().suite
    for each in suite.forward:
        moved = 4 * 16 * each.seq_len * each.workload.head_size * 2
        assert moved / each.median(OURS) / 1e6 < suite.ceilings.gigabytes_a_second
        assert each.forward_tflops < suite.ceilings.tflops


def test_the_suite_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["bench", "--suite"]) == 3


@pytest.mark.gpu
def test_twelve_shapes_against_flex_are_each_compiled_and_checked(monkeypatch):
    monkeypatch.setattr(cases, "LENGTHS", range(256, 1792, 128))
    # One worker compiles every shape, which exceeds PyTorch's default limit of 8 recompilations.
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    monkeypatch.setitem(flex_tuning._FORWARD, 64, "64 64 4 3 0")
    monkeypatch.setattr(flex_tuning, "_shortcut_options", lambda best: [best])
    workload = replace(Workload(), heads=1)
    sweep = experiments.run_sweep(bsviz.preset("tridiagonal"), "length", workload, flex=True)
    assert [FLEX in each.timings for each in sweep.points] == [True] * 12
