"""Times a pattern against dense attention."""

import time
from functools import partial

from bsviz.analysis.work import work
from bsviz.compute import baselines
from bsviz.compute.attention import attention
from bsviz.compute.backends import build_runner, runner_for
from bsviz.compute.machine import device_name, place, random_tensors, versions
from bsviz.compute.records import Benchmark, Timing, Workload
from bsviz.compute.timing import as_call, measure, wall_ms
from bsviz.pattern import Pattern
from bsviz.progress import Report, silent

_UNTIMED = "the interpreter runs the kernel step by step in Python, so its time says nothing"


def _ratio(baseline: Timing | None, ours: Timing | None) -> float | None:
    return baseline.median_ms / ours.median_ms if baseline and ours else None


def benchmark(pattern: Pattern, workload: Workload, report: Report = silent) -> Benchmark:
    workload, device = place(pattern, workload)
    report(0, "Building the schedule")
    tensors = random_tensors(pattern, workload, device)
    ideal_speedup = work(pattern).ideal_speedup
    request = (pattern,) * workload.heads, tensors[0], workload.heads, workload.backend
    runner = runner_for(*request)
    runner.prepare(workload.backward)
    # Built a second time, since the first may have come from the cache.
    start = time.perf_counter()
    build_runner(*request).prepare(workload.backward)
    schedule_ms = (time.perf_counter() - start) * 1000

    timings: dict[str, Timing] = {}
    not_measured: dict[str, str] = {}
    compile_ms = None
    if workload.backend == "interpreter":
        not_measured = dict.fromkeys(("sparse", "dense", "masked"), _UNTIMED)
    else:
        report(0.1, "Timing the sparse kernel (a first run also compiles it)")
        call = as_call(partial(attention, p=pattern, backend=workload.backend), tensors)
        first_ms = wall_ms(call, device)
        timings["sparse"] = measure("bsviz", call, device)
        if workload.backend == "triton":
            compile_ms = max(0.0, first_ms - timings["sparse"].call_ms)
        for fraction, name, baseline in (
            (0.4, "dense", baselines.dense_timings),
            (0.7, "masked", baselines.masked_timings),
        ):
            report(fraction, f"Timing {name} SDPA")
            try:
                timings[name] = baseline(pattern, tensors)[0]
            except baselines.NotMeasuredError as reason:
                not_measured[name] = str(reason)
    return Benchmark(
        workload=workload,
        execution=runner.execution(),
        device=device_name(device),
        versions=versions(),
        schedule_ms=schedule_ms,
        compile_ms=compile_ms,
        sparse=timings.get("sparse"),
        dense=timings.get("dense"),
        masked=timings.get("masked"),
        speedup=_ratio(timings.get("dense"), timings.get("sparse")),
        speedup_over_masked=_ratio(timings.get("masked"), timings.get("sparse")),
        ideal_speedup=ideal_speedup,
        not_measured=not_measured,
    )
