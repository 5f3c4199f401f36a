"""The Kernel page's jobs: a decoding step, the simple kernel, and the measured timeline."""

from collections import Counter
from itertools import product

import pytest
import torch

import bsviz
from bsviz.bench import decoding_step, simple_run, traffic
from bsviz.bench.decoding_step import run_decoding_step, without_eviction
from bsviz.bench.kernel_records import UNSTEADY, StepTime
from bsviz.bench.records import MISMATCH, Timing, Workload
from bsviz.bench.simple_run import run_simple
from bsviz.bench.stamped_run import SwitchedPlan, measure_timeline
from bsviz.compute.execution import Execution
from bsviz.compute.reference import reference_attention
from bsviz.pattern.pattern import layout_of
from bsviz.replay import switches
from bsviz.replay.timeline import H200, timeline
from bsviz_kernels import interpreter, tuning
from bsviz_kernels.options import LOG2_E, Options
from bsviz_kernels.plan import Plan
from specs import make, window

SINK = {"type": "global", "unit": "tokens", "positions": [0], "direction": "columns"}
STREAMING = make(256, 32, window(39, "tokens"), SINK, causal=True)
SMALL = {"heads": 4, "key_heads": 2, "head_size": 16, "dtype": "float32"}


@pytest.mark.parametrize(
    ("backend", "read_keys", "executed_pairs"),
    # Queries 192 to 223 share a list of four tiles. A tile has 16 rows for two query heads.
    [("interpreter", 41, 4 * 32 * 16 // 2), ("torch", 4 * 32, 4 * 32)],
)
def test_a_decoding_step_counts_its_keys_pairs_and_bytes(backend, read_keys, executed_pairs):
    step = run_decoding_step(STREAMING, Workload(**SMALL, backend=backend), 200)
    assert step.error.within_tolerance
    assert (step.dense_keys, step.allowed_keys) == (201, 41)
    assert (step.read_keys, step.executed_pairs) == (read_keys, executed_pairs)
    assert step.bytes_per_key == 2 * 2 * 16 * 4
    assert bool(step.sparse) == bool(step.dense) == (backend == "torch")


@pytest.mark.parametrize(
    ("pattern", "position", "dense_keys", "allowed_keys"),
    [
        (make(128, 32, window(1)), 40, 41, 41),
        (make(128, 32, window(9, "tokens"), causal=True, documents=[50, 78]), 54, 5, 5),
        (make(128, 32), 127, 128, 0),
    ],
)
def test_a_step_sees_only_its_own_document_so_far(pattern, position, dense_keys, allowed_keys):
    step = run_decoding_step(pattern, Workload(**SMALL, backend="interpreter"), position)
    assert step.error.within_tolerance
    assert (step.dense_keys, step.allowed_keys) == (dense_keys, allowed_keys)


def test_a_step_at_the_wrong_position_fails_its_check_and_is_not_timed(monkeypatch):
    def one_early(*arguments, query_start, **options):
        return bsviz.attention(*arguments, query_start=query_start - 1, **options)

    monkeypatch.setattr(decoding_step, "attention", one_early)
    step = run_decoding_step(STREAMING, Workload(**SMALL, backend="torch"), 200)
    assert (step.error.within_tolerance, step.sparse, step.not_timed) == (False, None, MISMATCH)


def timing(low, median, high):
    return Timing("step", median, low, high, call_ms=0, peak_bytes=0)


def test_a_step_s_time_leaves_out_the_fastest_eviction_and_includes_its_spread():
    evictions = [timing(52, 53, 54), timing(49, 50, 51)]
    assert without_eviction([timing(61, 62, 64)], evictions) == [StepTime("step", 12, 7, 15)]


@pytest.mark.parametrize("disturbed", [timing(90, 120, 400), timing(49, 50, 70)])
def test_an_eviction_that_varies_by_more_than_a_step_takes_gives_no_time(disturbed):
    steps = [timing(61, 62, 64), timing(170, 175, 180)]
    assert without_eviction(steps, [timing(49, 50, 51), disturbed]) == []


def test_a_step_with_unsteady_times_is_checked_and_says_why_it_has_no_time(monkeypatch):
    monkeypatch.setattr(decoding_step, "_step_times", lambda *_: ([], False))
    step = run_decoding_step(STREAMING, Workload(**SMALL, backend="torch"), 200)
    assert step.error.within_tolerance
    assert (step.sparse, step.dense, step.not_timed) == (None, None, UNSTEADY)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (lambda: run_decoding_step(STREAMING, Workload(), 256), "position"),
        (lambda: run_decoding_step(STREAMING, Workload(backward=True), 0), "backward"),
        (lambda: run_decoding_step(STREAMING, Workload(1024, 256, backend="torch"), 255), "keys"),
        (lambda: run_simple(STREAMING, Workload(backward=True)), "forward"),
        (lambda: run_simple(STREAMING, Workload(heads=256, backend="interpreter")), "interpreter"),
    ],
)
def test_what_cannot_run_is_refused_by_name(run, cause):
    with pytest.raises(bsviz.PatternError, match=cause):
        run()


def test_the_simple_kernel_is_checked_but_not_timed_in_the_interpreter(monkeypatch):
    pattern = make(70, 32, window(9, "tokens"), causal=True)
    workload = Workload(heads=2, key_heads=1, head_size=24, backend="interpreter")
    found = run_simple(pattern, workload)
    assert (found.error.within_tolerance, found.times) == (True, None)
    other_tiles = layout_of(make(70, 32, window(10, "tokens"), causal=True)).tiles()
    monkeypatch.setattr(simple_run, "tiles_of", lambda *_: other_tiles)
    assert not run_simple(pattern, workload).error.within_tolerance


def test_prefill_reads_each_tile_s_keys_and_values_for_every_query_head():
    workload = Workload(batch=3, heads=4, key_heads=2, head_size=16, dtype="float32")
    execution = Execution("triton", (64, 32), 5 * 64 * 32)
    reads = traffic.prefill_reads(make(256, 32, window(0)), workload, execution)
    per_key = 3 * 2 * 16 * 4
    assert list(reads.values()) == [4 * 256 * 4 * per_key, 256 * 2 * per_key, 5 * 32 * 4 * per_key]
    assert traffic.tensor_bytes(256, workload) == 256 * (4 + 2) * per_key


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("documents", [None, [70, 1, 57, 172]])
@pytest.mark.parametrize("tile", [(64, 64), (128, 32), (16, 64)])
def test_a_dense_pattern_reads_as_much_as_dense_attention(causal, documents, tile):
    pattern = make(300, 32, {"type": "dense"}, causal=causal, documents=documents)
    (height, width), mask = tile, pattern.token_mask()
    corners = product(range(0, 300, height), range(0, 300, width))
    tiles = sum(mask[top : top + height, left : left + width].any() for top, left in corners)
    execution = Execution("triton", tile, tiles * height * width)
    dense, _, read = traffic.prefill_reads(pattern, Workload(), execution).values()
    assert dense == read


@pytest.mark.parametrize("setting", switches.EVERY_SETTING[1:])
def test_a_switched_schedule_gives_the_same_output(setting):
    last_row = {"type": "global", "unit": "tokens", "positions": [-3, -2, -1], "direction": "rows"}
    removed = [[1, 1], [11, 2]]
    rules = window(0), last_row, {"type": "global", "positions": [-1], "direction": "rows"}
    pattern = make(190, 16, *rules, remove_blocks=removed)
    card = tuning.Card(80, 166_912, 4)
    usual = Plan([layout_of(pattern).tiles()], 1, 1, card, tuning.choose(card, 2, 16, 16))
    plan = SwitchedPlan(usual, setting)
    assert switches.split_row_count(plan.schedule("forward")) == setting.splits_rows
    q, k, v = torch.randn(3, 1, 1, 190, 16, generator=torch.Generator().manual_seed(0))
    output, _ = interpreter.forward(plan, Options(16**-0.5 * LOG2_E), q, k, v)
    expected = reference_attention(q, k, v, torch.from_numpy(pattern.token_mask()))
    assert (output - expected).abs().max() < 1e-5


def test_with_both_switches_on_a_persistent_kernel_gets_its_usual_schedule():
    tiles = layout_of(bsviz.preset("bigbird")).tiles()
    usual = Plan([tiles] * 16, 1, 16, H200, tuning.choose(H200, 2, 64, 64))
    switched = SwitchedPlan(usual, switches.Switches(True, True))
    for own, real in zip(
        *(plan.schedule("forward").tables for plan in (switched, usual)), strict=True
    ):
        assert own.tolist() == real.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("block_size", [32, 64])
def test_every_task_is_stamped_once_in_every_setting(block_size):
    pattern = bsviz.preset("bigbird", 4096, block_size)
    rows = Counter()
    for tasks in timeline(pattern, True, 16, 64).simulation(True, False).workers:
        rows.update({(task.head, task.row): task.tiles for task in tasks})
    for launch in measure_timeline(pattern, 16, 64).launches:
        stamped = Counter()
        for task in (task for tasks in launch.workers for task in tasks):
            assert 0 <= task.start <= task.end <= launch.microseconds
            stamped[task.head, task.row] += task.tiles
        assert stamped == rows
        assert 0 <= launch.idle_share < 1
