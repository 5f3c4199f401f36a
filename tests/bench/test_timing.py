"""How CPU times are sampled, and what is said when the machine is busy."""

import itertools
import os
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import bsviz
from bsviz.bench import contention, summaries, timing
from bsviz.bench.benchmark import benchmark
from bsviz.bench.records import DISTURBED, Timing, Workload
from bsviz.bench.timing import Contender, WarmUp, measure_together
from bsviz.bench.verify_and_time import run_verify_and_time
from bsviz.cli import output
from specs import make, window

CPU = torch.device("cpu")
PATTERN = make(256, 64, window(0))
SMALL = Workload(heads=1, dtype="float32", backend="torch")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def pretend(monkeypatch, disturbed):
    monkeypatch.setattr(contention.ContentionWatch, "disturbed", lambda watch: disturbed)


def scripted(monkeypatch, **times):
    """Contenders whose calls take the given times: the warm-up, then the others in a cycle."""
    pretend(monkeypatch, disturbed=False)
    order = []

    def contender(name, first_ms, *later_ms):
        later = itertools.cycle(later_ms)
        return Contender(name, lambda: order.append(name) or next(later), WarmUp(first_ms, 0))

    monkeypatch.setattr(timing, "wall_ms", lambda call, device: call())
    found = measure_together([contender(name, *each) for name, each in times.items()], CPU)
    return found, "".join(order)


def test_contenders_take_turns_and_a_slow_first_call_is_no_sample(monkeypatch):
    (fast, slow), order = scripted(monkeypatch, a=(900, 28), b=(900, 50))
    assert order == "ab" + "abaabaaba"
    assert (fast.samples, fast.high_ms, slow.samples, slow.high_ms) == (7, 28, 4, 50)


@pytest.mark.parametrize(
    ("ours", "samples"),
    [((102, 100), [2, 2]), ((900, 100, 150), [3, 2]), ((290, 290), [5, 5]), ((1, 1), [25, 2])],
    ids=["agreeing", "spread", "close race", "short"],
)
def test_the_number_of_samples_follows_the_need(monkeypatch, ours, samples):
    found, _ = scripted(monkeypatch, a=ours, b=(300, 300))
    assert [each.samples for each in found] == samples


@pytest.mark.parametrize(
    ("wall", "processor", "waited", "disturbed"),
    [
        (1, 0.98, 0.02, False),
        (1, 3.5, 0.02, False),
        (0.02, 0.008, 0, False),
        (1, 0.5, 0, True),
        (1, 1.5, 0.5, True),
    ],
    ids=["quiet", "four threads", "coarse clock", "half a core", "one of two threads waits"],
)
def test_what_counts_as_disturbed(monkeypatch, wall, processor, waited, disturbed):
    clocks = SimpleNamespace(
        perf_counter=iter([5, 5 + wall]).__next__, process_time=iter([7, 7 + processor]).__next__
    )
    monkeypatch.setattr(contention, "time", clocks)
    waits = iter([{"thread": 9}, {"thread": 9 + waited}])
    monkeypatch.setattr(contention, "_seconds_waited_by_thread", waits.__next__)
    assert contention.ContentionWatch().disturbed() is disturbed


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin a process")
def test_a_program_on_the_same_core_is_noticed():
    def spin():
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            pass

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        found = timing.measure("spin", spin, CPU)
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)
    assert found.disturbed


def test_a_disturbed_timing_beats_nothing_and_loses_to_nothing():
    fast, slow = (Timing("", ms, ms, ms, ms, 0) for ms in (1, 9))
    assert fast.beats(slow)
    assert not replace(fast, disturbed=True).beats(slow)
    assert not fast.beats(replace(slow, disturbed=True))


@pytest.mark.parametrize("disturbed", [False, True])
def test_bench_names_the_threads_and_a_disturbance(monkeypatch, capsys, disturbed):
    pretend(monkeypatch, disturbed)
    result = benchmark(PATTERN, SMALL)
    output.print_benchmark(PATTERN, result)
    text, fields = capsys.readouterr().out, output.flattened(result)
    assert (DISTURBED in text) is fields["disturbed"] is disturbed
    assert f"timed on {torch.get_num_threads()} thread" in text
    assert fields["sparse"]["threads"] == torch.get_num_threads()
    assert (summaries.speedups(result, "none")["Speedup over dense"] == "disturbed") is disturbed


@pytest.mark.parametrize("disturbed", [False, True])
def test_a_winner_is_named_only_if_the_timing_was_undisturbed(monkeypatch, disturbed):
    pretend(monkeypatch, disturbed)
    timed = run_verify_and_time(PATTERN, SMALL).benchmark
    sparse, dense = (
        replace(timed.sparse, median_ms=ms, low_ms=ms, high_ms=ms) for ms in (8.55, 1.0)
    )
    timed = replace(timed, sparse=sparse, dense=dense, speedup=1 / 8.55)
    loss = "**Dense attention is faster here,** by 8.55×."
    assert summaries.verdict(timed) == (None if disturbed else loss)
    assert (summaries.speedups(timed, "–")["Speedup over dense"] == "disturbed") == disturbed
    assert (DISTURBED in " ".join(summaries.gaps(timed))) == disturbed


def test_a_gap_to_the_ideal_is_explained_on_either_side(monkeypatch):
    pretend(monkeypatch, False)
    pattern = make(256, 64, window(0, "tokens"))
    timed, counts = run_verify_and_time(pattern, SMALL).benchmark, bsviz.work(pattern)

    def with_speedup(speedup):
        sparse, dense = (
            replace(timed.sparse, median_ms=ms, low_ms=ms, high_ms=ms) for ms in (1.0, speedup)
        )
        return replace(timed, sparse=sparse, dense=dense, speedup=speedup)

    slow, fast = with_speedup(3.0), with_speedup(257.0)
    assert (summaries.verdict(slow), summaries.below_ideal(fast, counts)) == (None, "")
    assert summaries.verdict(fast).startswith("**Above the ideal.**")
    assert summaries.below_ideal(slow, counts).startswith(
        "The tiles hold 64.0× as many pairs as are allowed. "
        "That alone lowers the speedup to about 4.00×."
    )
    assert "4.00×" not in summaries.below_ideal(with_speedup(5.0), counts)
