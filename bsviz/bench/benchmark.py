"""Times a pattern against dense attention."""

import time
from functools import partial
from typing import NamedTuple

from torch import Tensor

from bsviz.analysis.work.counts import work
from bsviz.bench import baselines
from bsviz.bench.checker import QUICK_ROWS, Checker, Results
from bsviz.bench.machine import device_name, place, random_tensors, versions
from bsviz.bench.records import MISMATCH, Benchmark, Timing, Workload
from bsviz.bench.timing import Contender, as_call, measure_together, warm_up
from bsviz.compute.attention import attention
from bsviz.compute.execution import Execution
from bsviz.compute.runners import build_runner, scheduled_runner
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import fresh_layout
from bsviz.progress import Report, silent, within

_UNTIMED = (
    "the interpreter runs the kernel step by step in Python, so its time says nothing about the GPU"
)


class SparseRun(NamedTuple):
    """The state of the bsviz back end after its first call."""

    execution: Execution
    schedule_ms: float
    contender: Contender | None
    """None for the interpreter, which is not timed."""

    def compile_ms(self, timing: Timing | None) -> float | None:
        if self.execution.backend != "triton" or not (self.contender and timing):
            return None
        return max(0.0, self.contender.warm_up.wall_ms - timing.call_ms)


def start_sparse(checker: Checker) -> tuple[SparseRun, Results]:
    """Builds the schedules and makes the first call, whose results the caller must check."""
    pattern, workload = checker.pattern, checker.workload
    query, key, _ = checker.inputs
    request = ((pattern,),), query, key.shape[1], workload.head_size, workload.backend
    runner = scheduled_runner(*request)
    runner.prepare(workload.backward)
    # The schedules are built again to time them, because the first ones may come from the cache.
    start = time.perf_counter()
    fresh_layout(pattern)
    build_runner(*request).prepare(workload.backward)
    schedule_ms = (time.perf_counter() - start) * 1000
    if workload.backend == "interpreter":
        return SparseRun(runner.execution(), schedule_ms, None), {}

    function = partial(attention, p=pattern, backend=workload.backend)
    results, first_call = warm_up(partial(checker.run, function), checker.device)
    contender = Contender("bsviz", as_call(function, checker.tensors), first_call)
    return SparseRun(runner.execution(), schedule_ms, contender), results


def _start_and_check(checker: Checker) -> tuple[SparseRun, bool]:
    ours, results = start_sparse(checker)
    return ours, ours.contender is not None and checker.passes(results)


def _why_untimed(ours: SparseRun) -> str:
    return MISMATCH if ours.contender else _UNTIMED


def time_sparse(
    pattern: Pattern, workload: Workload, tensors: list[Tensor]
) -> tuple[SparseRun, Timing | str]:
    """Checks the back end on sampled rows. Gives its timing, or the reason that it was not timed.

    `tensors` is q, k, v and the output gradient, each [batch, heads, tokens, head size].
    """
    ours, is_right = _start_and_check(Checker(pattern, workload, tensors, QUICK_ROWS))
    if ours.contender and is_right:
        return ours, measure_together([ours.contender], tensors[0].device)[0]
    return ours, _why_untimed(ours)


def benchmark(pattern: Pattern, workload: Workload, report: Report = silent) -> Benchmark:
    workload, device = place(pattern, workload)
    report(0, "Running the kernel (a first run also compiles it)")
    checker = Checker(pattern, workload, random_tensors(pattern, workload, device), QUICK_ROWS)
    return time_against_baselines(checker, *_start_and_check(checker), within(report, 0.3, 1))


def _time_all(
    checker: Checker, ours: Contender, report: Report
) -> tuple[dict[str, Timing], dict[str, str]]:
    """Gives the fastest "sparse", "dense" and "masked" timings, and the reason for each missing
    one.
    """
    entries, not_measured = [("sparse", ours)], {}
    request = checker.pattern, checker.workload, checker.tensors
    whole_mask = None if checker.sampled else checker.mask
    for fraction, kind, contenders in (
        (0.0, "dense", baselines.dense_contenders),
        (0.2, "masked", partial(baselines.masked_contenders, mask=whole_mask)),
    ):
        report(fraction, f"Checking {kind} attention")
        try:
            entries += [
                (kind, each._replace(needs_verdict=kind == "dense"))
                for each in contenders(*request)
            ]
        except baselines.NotMeasuredError as reason:
            not_measured[kind] = str(reason)
    report(0.4, "Timing the kernel and the baselines")
    measured = measure_together([contender for _, contender in entries], checker.device)
    fastest: dict[str, Timing] = {}
    for (kind, _), timing in zip(entries, measured, strict=True):
        if kind not in fastest or timing.median_ms < fastest[kind].median_ms:
            fastest[kind] = timing
    return fastest, not_measured


def _ratio(baseline: Timing | None, ours: Timing | None) -> float | None:
    return baseline.median_ms / ours.median_ms if baseline and ours else None


def time_against_baselines(
    checker: Checker, ours: SparseRun, is_right: bool, report: Report
) -> Benchmark:
    timings: dict[str, Timing] = {}
    not_measured = dict.fromkeys(("sparse", "dense", "masked"), _why_untimed(ours))
    if ours.contender and is_right:
        timings, not_measured = _time_all(checker, ours.contender, report)
    return Benchmark(
        workload=checker.workload,
        execution=ours.execution,
        device=device_name(checker.device),
        versions=versions(),
        schedule_ms=ours.schedule_ms,
        compile_ms=ours.compile_ms(timings.get("sparse")),
        sparse=timings.get("sparse"),
        dense=timings.get("dense"),
        masked=timings.get("masked"),
        speedup=_ratio(timings.get("dense"), timings.get("sparse")),
        speedup_over_masked=_ratio(timings.get("masked"), timings.get("sparse")),
        ideal_speedup=work(checker.pattern).ideal_speedup,
        not_measured=not_measured,
        disturbed=any(timing.disturbed for timing in timings.values()),
    )
