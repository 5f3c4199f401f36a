"""The suite, the sweeps and the breakdown, each as one job."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch

from bsviz.bench.checker import QUICK_ROWS, Checker
from bsviz.bench.machine import best_device, place, random_tensors
from bsviz.bench.records import MISMATCH, Timing, Workload
from bsviz.bench.suite import cases, fa4_job
from bsviz.bench.suite.flex_tuning import flex_timings, workers_for
from bsviz.bench.suite.measuring import ceilings, measure_cases, stamp
from bsviz.bench.suite.records import FA4, FLEX, FUSED, OURS, Breakdown, Point, Suite, Sweep
from bsviz.bench.timing import as_call, measure, wall_ms
from bsviz.compute.attention import attention
from bsviz.compute.backends import resolve
from bsviz.compute.runners import runner_for
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.rules import Global
from bsviz.progress import Report, silent, within
from bsviz_kernels.plan import Plan

_PATTERN_CHANGES = 5


def run_sweep(
    pattern: Pattern, kind: str, workload: Workload, flex: bool = False, report: Report = silent
) -> Sweep:
    report(0, "Building the patterns")
    points = measure_cases(cases.SWEEPS[kind].cases(pattern, workload), report, flex=flex)
    return Sweep(stamp(), kind, pattern.brief(), points, tunes_every_point=True)


def run_breakdown(pattern: Pattern, workload: Workload, report: Report = silent) -> Breakdown:
    workload, device = place(pattern, replace(workload, backward=False))
    (point,) = measure_cases(
        [cases.Case("", pattern.seq_len, workload, pattern)], within(report, 0, 0.8)
    )
    if OURS not in point.timings:
        raise PatternError(f"The pattern was not timed: {point.not_measured[OURS]}")
    report(0.8, "Measuring peak compute and memory bandwidth")
    query, key, *_ = random_tensors(pattern, workload, device)
    plan = runner_for((pattern,) * workload.heads, query, key.shape[1], workload.backend).plan
    metadata = plan.schedule("forward").nbytes if isinstance(plan, Plan) else plan.nbytes
    rows = pattern.block_mask().sum(axis=1).tolist()
    return Breakdown(stamp(), pattern.brief(), point, ceilings(workload.dtype), rows, metadata)


def run_experiment(
    pattern: Pattern, name: str, workload: Workload, flex: bool, report: Report = silent
) -> Breakdown | Sweep:
    if name == cases.BREAKDOWN:
        return run_breakdown(pattern, workload, report)
    return run_sweep(pattern, name, workload, flex, report)


def _pattern_of(case: cases.Case) -> Pattern:
    """Only a sweep has cases that cannot be built."""
    assert isinstance(case.pattern, Pattern)
    return case.pattern


def _changed_pattern_ms(case: cases.Case) -> float:
    pattern, device = _pattern_of(case), best_device()
    q, k, v, _ = random_tensors(pattern, case.workload, device)
    columns = iter(range(2, 2 + _PATTERN_CHANGES))

    def change_and_run() -> torch.Tensor:
        # With a new rule, no cache holds the pattern, and its random blocks are drawn again.
        rule = Global(positions=(next(columns),), direction="columns")
        return attention(q, k, v, pattern.replace(rules=[*pattern.rules, rule]))

    return max(wall_ms(change_and_run, device) for _ in range(_PATTERN_CHANGES))


def _fused_timing(pattern: Pattern, workload: Workload) -> Timing | str | None:
    """The timing with `deterministic=False`, or None if that changes nothing."""
    workload, device = place(pattern, workload)
    tensors = random_tensors(pattern, workload, device)
    plan = runner_for((pattern,), tensors[0], tensors[1].shape[1], workload.backend).plan
    if not (workload.backward and isinstance(plan, Plan) and plan.fused):
        return None
    function = partial(attention, p=pattern, backend=workload.backend, deterministic=False)
    checker = Checker(pattern, workload, tensors, QUICK_ROWS)
    if not checker.passes(checker.run(function)):
        return MISMATCH
    return measure("bsviz, fused backward pass", as_call(function, tensors), device)


@dataclass
class _CompileJob:
    """Puts one pattern's kernels into Triton's cache on disk, and notes how long that took."""

    pattern: Pattern
    workloads: list[Workload]
    _compile_ms: dict[Workload, float] = field(default_factory=dict)

    def prepare(self) -> None:
        for workload in self.workloads:
            placed, device = place(self.pattern, workload)
            function = partial(attention, p=self.pattern, backend=placed.backend)
            call = as_call(function, random_tensors(self.pattern, placed, device))
            first, later = wall_ms(call, device), wall_ms(call, device)
            if placed.backend == "triton":
                self._compile_ms[workload] = max(0.0, first - later)

    def measure(self) -> dict[Workload, float]:
        return self._compile_ms


def measure_beside_peers(forward: list[cases.Case], flex: bool, report: Report) -> list[Point]:
    """Gives a point for each case, and then one for each case with the backward pass too."""
    both = [replace(case, workload=replace(case.workload, backward=True)) for case in forward]
    jobs = [(_pattern_of(case), case.workload) for case in forward + both]
    count = len(forward)
    report(0, "Starting the compilers")
    with workers_for(jobs) as workers:
        ours = workers.start(
            _CompileJob(pattern, [workload, replace(workload, backward=True)])
            for pattern, workload in jobs[:count]
        )
        fa4 = workers.start(fa4_job.Fa4Job(*job) for job in jobs)
        peers = {FLEX: flex_timings(jobs, workers, within(report, 0, 0.7))} if flex else {}
        peers[FA4] = workers.results(fa4, within(report, 0.7, 0.8))
        compile_times = workers.results(ours, silent)
    points = measure_cases(forward + both, within(report, 0.8, 1))
    for at, (point, (pattern, workload)) in enumerate(zip(points, jobs, strict=True)):
        for peer, timings in peers.items():
            point.store(peer, timings[at])
        if fused := _fused_timing(pattern, workload):
            point.store(FUSED, fused)
        compiled = compile_times[at % count]
        point.compile_ms = None if isinstance(compiled, str) else compiled.get(workload)
    return points


def run_suite(workload: Workload, flex: bool = True, report: Report = silent) -> Suite:
    resolve("triton", best_device(), getattr(torch, workload.dtype), workload.head_size)
    workload = replace(workload, backward=False)
    main, small = cases.suite_cases(workload), cases.small_block_cases(workload)
    points = measure_beside_peers(main + small, flex, within(report, 0, 0.9))
    forward, both = points[: len(points) // 2], points[len(points) // 2 :]
    scaling = measure_cases(cases.scaling_cases(workload), within(report, 0.9, 0.95), dense=False)
    equal = measure_cases(cases.equal_pair_cases(workload), within(report, 0.95, 1), dense=False)
    return Suite(
        stamp(fa4_job.PACKAGE),
        ceilings(workload.dtype),
        forward[: len(main)],
        both[: len(main)],
        scaling,
        {case.series: _changed_pattern_ms(case) for case in main},
        small_blocks=forward[len(main) :] + both[len(main) :],
        equal_pairs=equal,
    )
