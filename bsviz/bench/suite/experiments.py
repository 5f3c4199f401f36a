"""The suite, the sweeps and the breakdown, each as one job."""

from dataclasses import replace

import torch

from bsviz.bench.machine import best_device, place, random_tensors
from bsviz.bench.records import Workload
from bsviz.bench.suite import cases
from bsviz.bench.suite.measuring import ceilings, measure_cases, stamp
from bsviz.bench.suite.records import OURS, Breakdown, Suite, Sweep
from bsviz.bench.timing import wall_ms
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
    return Sweep(stamp(), kind, pattern.brief(), points)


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


def _changed_pattern_ms(case: cases.Case) -> float:
    pattern, device = case.pattern, best_device()
    assert isinstance(pattern, Pattern)
    q, k, v, _ = random_tensors(pattern, case.workload, device)
    columns = iter(range(2, 2 + _PATTERN_CHANGES))

    def change_and_run() -> torch.Tensor:
        # With a new rule, no cache holds the pattern, and its random blocks are drawn again.
        rule = Global(positions=(next(columns),), direction="columns")
        return attention(q, k, v, pattern.replace(rules=[*pattern.rules, rule]))

    return max(wall_ms(change_and_run, device) for _ in range(_PATTERN_CHANGES))


def run_suite(workload: Workload, flex: bool = True, report: Report = silent) -> Suite:
    resolve("triton", best_device(), getattr(torch, workload.dtype), workload.head_size)
    forward = cases.suite_cases(replace(workload, backward=False))
    both = cases.suite_cases(replace(workload, backward=True))
    points = measure_cases(forward + both, within(report, 0, 0.85), flex=flex)
    scaling = measure_cases(cases.scaling_cases(workload), within(report, 0.85, 1), dense=False)
    changes = {case.series: _changed_pattern_ms(case) for case in forward}
    split = len(forward)
    return Suite(
        stamp(), ceilings(workload.dtype), points[:split], points[split:], scaling, changes
    )
