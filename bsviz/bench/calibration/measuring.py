"""Times the calibration's cases on this machine's GPU."""

import itertools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch import Tensor

from bsviz.bench import baselines
from bsviz.bench.calibration import cases
from bsviz.bench.calibration.records import Case, Kernel, Measurements, Sample
from bsviz.bench.checker import QUICK_ROWS, Checker
from bsviz.bench.machine import best_device, random_tensors
from bsviz.bench.records import Workload
from bsviz.bench.suite.measuring import ceilings, stamp
from bsviz.bench.timing import Call, Contender, wall_ms
from bsviz.compute.attention import attention
from bsviz.compute.backends import card_of, resolve
from bsviz.compute.runners import runner_for
from bsviz.errors import BackendUnavailableError
from bsviz.pattern import preset
from bsviz.progress import Report, silent
from bsviz_kernels.plan import Plan
from bsviz_kernels.tuning import Config

_GRAPH_MS, _MOST_CALLS_PER_GRAPH, _REPLAYS = 2, 20, 5
# A GPU lowers its clock under load, so it rests for this many times as long as it has worked.
_REST_RATIO = 2
# Each compiling process holds its own CUDA context.
_BYTES_PER_PROCESS = 2**31


def _brief_ms(call: Call, device: torch.device) -> float:
    """The device time as `bsviz bench` takes it, from replays of a CUDA graph, but from fewer."""
    repeats = max(1, min(_MOST_CALLS_PER_GRAPH, int(_GRAPH_MS / wall_ms(call, device))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    time.sleep(_REST_RATIO * sum(times) / 1000)
    return statistics.median(times) / repeats


def _checked_config(side: int, head_size: int, dtype: str) -> Config:
    """Compiles one shape's kernel, checks it against the reference, and gives its configuration."""
    # One head of this pattern is too little work for another tile side to be chosen.
    pattern = preset("bigbird", 16 * side, side, causal=True)
    workload = Workload(heads=1, head_size=head_size, dtype=dtype, backend="triton")
    tensors = random_tensors(pattern, workload, best_device())
    checker = Checker(pattern, workload, tensors, QUICK_ROWS)
    if not checker.passes(checker.run(partial(attention, p=pattern, backend="triton"))):
        raise BackendUnavailableError(
            f"The kernel for tiles of {side} and heads of {head_size} does not match its reference."
        )
    plan = runner_for((pattern,), tensors[0], 1, "triton").plan
    assert isinstance(plan, Plan)
    return plan.config_in_use("forward")


class _Inputs:
    """Random numbers that are drawn once. Each case's tensors are views of them."""

    def __init__(self, device: torch.device) -> None:
        generator, shape = torch.Generator(device).manual_seed(0), (3, cases.MOST_ELEMENTS)
        self._numbers = {
            name: torch.randn(shape, generator=generator, dtype=getattr(torch, name), device=device)
            for name in cases.DTYPES
        }

    def of(self, case: Case) -> list[Tensor]:
        """q, k and v, each [batch, heads or key heads, tokens, head size]."""
        shapes = [
            torch.Size([case.batch, heads, case.spec["seq_len"], case.head_size])
            for heads in (case.heads, case.key_heads, case.key_heads)
        ]
        rows = zip(self._numbers[case.dtype], shapes, strict=True)
        return [row[: shape.numel()].view(shape) for row, shape in rows]


def _sdpa_contenders(case: Case, inputs: _Inputs) -> list[Contender]:
    query, key, value = inputs.of(case)
    return baselines.sdpa_contenders(case.pattern, case.workload, [query, key, value, query])


def _packed_samples(case: Case, inputs: _Inputs, device: torch.device) -> list[Sample]:
    """One sample, or none if `varlen_attn` does not run on this card."""
    query, key, value = inputs.of(case)
    found = baselines.varlen_contenders(case.pattern, case.workload, [query, key, value, query])
    return [Sample(case, _brief_ms(contender.call, device)) for contender in found]


def _fastest_ms(contenders: list[Contender], device: torch.device) -> float:
    wall_times = []
    for contender in contenders:
        with contender.settings():
            wall_times.append(min(wall_ms(contender.call, device) for _ in range(2)))
    times = []
    for contender, wall in zip(contenders, wall_times, strict=True):
        # A call's cost in Python is far below 0.3 ms, so a slower contender cannot be the fastest.
        if wall <= 1.2 * min(wall_times) + 0.3:
            with contender.settings():
                times.append(_brief_ms(contender.call, device))
    return min(times)


def measure(seed: int = 0, report: Report = silent) -> Measurements:
    device = best_device()
    resolve("triton", device, torch.bfloat16, cases.HEAD_SIZES[0])
    inputs, card = _Inputs(device), card_of(device)
    variants = [(*shape, dtype) for dtype in cases.DTYPES for shape in cases.SHAPES]
    room = torch.cuda.mem_get_info(device)[0] // _BYTES_PER_PROCESS
    processes = max(1, min(len(variants), os.cpu_count() or 1, room))
    report(0, "Compiling the kernels and drawing the patterns")
    # The processes fill Triton's cache on disk. Nothing is timed until they have ended.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        compiled = [pool.submit(_checked_config, *variant) for variant in variants]
        sparse_cases = list(cases.sparse_cases(seed, card))
        dense_cases = [(case, _sdpa_contenders(case, inputs)) for case in cases.dense_cases(seed)]
        configs = [each.result() for each in compiled]

    kernels = [Kernel(*shape, config) for shape, config in zip(cases.SHAPES, configs, strict=False)]
    sparse, dense = [], []
    for done, (case, side) in enumerate(sparse_cases):
        report(0.4 + 0.5 * done / len(sparse_cases), "Timing the kernel")
        call = partial(attention, *inputs.of(case), case.pattern, backend="triton")
        call()
        sparse.append(Sample(case, _brief_ms(call, device), side))
    for done, (case, contenders) in enumerate(dense_cases):
        report(0.9 + 0.1 * done / len(dense_cases), "Timing dense attention")
        dense.append(Sample(case, _fastest_ms(contenders, device)))
    packed = [
        sample
        for case in cases.dense_cases(seed, packed=True)
        for sample in _packed_samples(case, inputs, device)
    ]
    properties = torch.cuda.get_device_properties(device)
    sizes = properties.L2_cache_size, properties.total_memory
    peak = ceilings(cases.DTYPES[0])
    return Measurements(stamp(), card, *sizes, peak, kernels, sparse, dense, packed)
