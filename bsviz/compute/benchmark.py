"""Times a pattern against dense attention."""

import time
from functools import partial
from typing import NamedTuple

from torch import Tensor

from bsviz.analysis.work import work
from bsviz.compute import baselines
from bsviz.compute.attention import attention
from bsviz.compute.backends import build_runner, runner_for
from bsviz.compute.machine import device_name, place, random_tensors, versions
from bsviz.compute.records import MISMATCH, Benchmark, Execution, Timing, Workload
from bsviz.compute.timing import as_call, measure, wall_ms
from bsviz.compute.verify import quick_check
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import fresh_layout
from bsviz.progress import Report, silent

_UNTIMED = "the interpreter runs the kernel step by step in Python, so its time says nothing"


class SparseRun(NamedTuple):
    execution: Execution
    schedule_ms: float
    compile_ms: float | None
    timing: Timing | str
    """Or why there is none."""


def time_sparse(pattern: Pattern, workload: Workload, tensors: list[Tensor]) -> SparseRun:
    """Checks the back end on some rows, and times it if it is right."""
    query = tensors[0]
    request = (pattern,) * workload.heads, query, workload.heads, workload.backend
    runner = runner_for(*request)
    runner.prepare(workload.backward)
    # Built a second time, since the first may have come from the cache.
    start = time.perf_counter()
    fresh_layout(pattern)
    build_runner(*request).prepare(workload.backward)
    schedule_ms = (time.perf_counter() - start) * 1000
    if workload.backend == "interpreter":
        return SparseRun(runner.execution(), schedule_ms, None, _UNTIMED)

    function = partial(attention, p=pattern, backend=workload.backend)
    call = as_call(function, tensors)
    first_ms = wall_ms(call, query.device)
    if not quick_check(pattern, workload, tensors)(function):
        return SparseRun(runner.execution(), schedule_ms, None, MISMATCH)
    timing = measure("bsviz", call, query.device)
    compile_ms = max(0.0, first_ms - timing.call_ms) if workload.backend == "triton" else None
    return SparseRun(runner.execution(), schedule_ms, compile_ms, timing)


def _ratio(baseline: Timing | None, ours: Timing | None) -> float | None:
    return baseline.median_ms / ours.median_ms if baseline and ours else None


def benchmark(pattern: Pattern, workload: Workload, report: Report = silent) -> Benchmark:
    workload, device = place(pattern, workload)
    report(0, "Running the kernel (a first run also compiles it)")
    tensors = random_tensors(pattern, workload, device)
    ours = time_sparse(pattern, workload, tensors)
    timings: dict[str, Timing] = {}
    not_measured: dict[str, str] = {}
    if isinstance(ours.timing, str):
        not_measured = dict.fromkeys(("sparse", "dense", "masked"), ours.timing)
    else:
        timings["sparse"] = ours.timing
        for fraction, name, baseline in (
            (0.4, "dense", baselines.dense_timings),
            (0.7, "masked", baselines.masked_timings),
        ):
            report(fraction, f"Timing {name} SDPA")
            try:
                timings[name] = baseline(pattern, workload, tensors)[0]
            except baselines.NotMeasuredError as reason:
                not_measured[name] = str(reason)
    return Benchmark(
        workload=workload,
        execution=ours.execution,
        device=device_name(device),
        versions=versions(),
        schedule_ms=ours.schedule_ms,
        compile_ms=ours.compile_ms,
        sparse=timings.get("sparse"),
        dense=timings.get("dense"),
        masked=timings.get("masked"),
        speedup=_ratio(timings.get("dense"), timings.get("sparse")),
        speedup_over_masked=_ratio(timings.get("masked"), timings.get("sparse")),
        ideal_speedup=work(pattern).ideal_speedup,
        not_measured=not_measured,
    )
