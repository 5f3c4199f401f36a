"""Verifies and times a list of cases, together with dense attention and FlexAttention."""

import datetime
from collections.abc import Sequence
from typing import Any

import torch

from bsviz.analysis.work.counts import work
from bsviz.bench import baselines
from bsviz.bench.benchmark import time_sparse
from bsviz.bench.machine import best_device, device_name, place, random_tensors, versions
from bsviz.bench.records import Timing
from bsviz.bench.suite.cases import Case
from bsviz.bench.suite.flex_tuning import flex_timings, workers_for
from bsviz.bench.suite.records import DENSE, FLEX, OURS, Ceilings, Point, Stamp
from bsviz.bench.timing import measure
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.progress import Report, within


def stamp(*peers: str) -> Stamp:
    """`peers` names optional packages. Those that are installed are listed with their versions."""
    device = best_device()
    threads = torch.get_num_threads() if device.type == "cpu" else None
    return Stamp(device_name(device), datetime.date.today().isoformat(), versions(*peers), threads)


def ceilings(dtype: str) -> Ceilings:
    """Measures the device's peak compute and memory bandwidth."""
    device = best_device()
    side = 8192 if device.type == "cuda" else 512
    matrix = torch.randn(side, side, device=device, dtype=getattr(torch, dtype))
    product = measure("product", lambda: matrix @ matrix, device)
    # The source is several times larger than any L2 cache.
    source = matrix.repeat(4, 1)
    target = torch.empty_like(source)
    # In a CUDA graph, a plain copy can be slower than a kernel that moves the same bytes.
    copies = lambda: target.copy_(source), lambda: torch.neg(source, out=target)
    copy = min((measure("copy", call, device) for call in copies), key=lambda each: each.median_ms)
    return Ceilings(2 * side**3 / product.median_ms / 1e9, 2 * source.nbytes / copy.median_ms / 1e6)


def _measure(case: Case, dense: dict[Any, list[Timing]] | None) -> Point:
    """`dense` caches the dense timings, which depend only on the shapes. None skips dense
    attention.
    """
    point, pattern = Point(case.series, case.x, case.workload), case.pattern
    if isinstance(pattern, str):
        point.not_measured[OURS] = pattern
        return point
    point.seq_len, point.block_size = pattern.seq_len, pattern.block_size
    try:
        counts = work(pattern)
        point.dense_pairs, point.allowed_pairs = counts.dense_pairs, counts.allowed_pairs
        point.workload, device = place(pattern, case.workload)
        tensors = random_tensors(pattern, point.workload, device)
        ours, timing = time_sparse(pattern, point.workload, tensors)
    except PatternError as error:
        point.not_measured[OURS] = str(error)
        return point
    point.execution, point.schedule_ms = ours.execution, ours.schedule_ms
    point.compile_ms = ours.compile_ms(timing if isinstance(timing, Timing) else None)
    point.store(OURS, timing)
    if dense is not None:
        shapes = pattern.seq_len, pattern.causal, pattern.documents, point.workload
        try:
            if shapes not in dense:
                dense[shapes] = baselines.dense_timings(pattern, point.workload, tensors)
            point.timings |= {DENSE: dense[shapes][0]} | {each.name: each for each in dense[shapes]}
        except baselines.NotMeasuredError as reason:
            point.not_measured[DENSE] = str(reason)
    return point


def measure_cases(
    cases: Sequence[Case], report: Report, dense: bool = True, flex: bool = False
) -> list[Point]:
    share = 0.3 if flex else 1
    dense_timings: dict[Any, list[Timing]] | None = {} if dense else None
    points = []
    for done, case in enumerate(cases):
        report(share * done / len(cases), f"Timing case {done + 1} of {len(cases)}")
        points.append(_measure(case, dense_timings))
    flex_cases = [
        (case.pattern, point)
        for case, point in zip(cases, points, strict=True)
        if flex and isinstance(case.pattern, Pattern) and OURS in point.timings
    ]
    if flex_cases:
        jobs = [(pattern, point.workload) for pattern, point in flex_cases]
        report(share, "Starting FlexAttention's compilers")
        with workers_for(jobs) as workers:
            found = flex_timings(jobs, workers, within(report, share, 1))
        for (_, point), timing in zip(flex_cases, found, strict=True):
            point.store(FLEX, timing)
    return points
