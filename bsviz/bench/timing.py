"""Times one call and measures its memory, in the same way for every contender."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from bsviz.bench.contention import ContentionWatch
from bsviz.bench.records import Timing

Call = Callable[[], Any]
Result = TypeVar("Result")

_BUDGET_MS = {"cuda": 100, "cpu": 200}
_MIN_SAMPLES, _MAX_SAMPLES = {"cuda": 3, "cpu": 2}, 25
# On a CPU, more samples are taken if they vary, or if two contenders are nearly equally fast.
_AGREEING_RATIO, _MIN_SAMPLES_IF_SPREAD = 1.1, 3
_CLOSE_RATIO, _MIN_SAMPLES_IF_CLOSE = 1.15, 5
# A replay has a fixed cost of some microseconds, so short calls are repeated within one graph.
_GRAPH_MS, _MAX_CALLS_PER_GRAPH = 2, 20
# A GPU lowers its clock under load. A pause stops one contender from slowing down the next one.
_REST_SECONDS = 0.05


class WarmUp(NamedTuple):
    """The time and memory of a contender's first call."""

    wall_ms: float
    peak_bytes: int | None
    """None on a GPU, where a first call also allocates tables and workspaces that later ones reuse."""


class Contender(NamedTuple):
    """One implementation of attention to be timed."""

    name: str
    call: Call
    warm_up: WarmUp
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext
    """A context manager that its calls run in. Entering it is not timed."""
    needs_verdict: bool = True
    """Whether the result will say which is faster, this contender or the first one."""


def as_call(function: Callable[..., Tensor], tensors: list[Tensor]) -> Call:
    """A call that runs the forward pass, and the backward pass if the inputs require gradients.

    `tensors` is q, k, v and the output gradient, each [batch, heads, tokens, head size].
    """
    *inputs, output_grad = tensors

    def forward_and_backward() -> Any:
        # New leaf tensors are needed, because autograd ties a leaf to the stream of its first use.
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*leaves), leaves, output_grad)

    return forward_and_backward if inputs[0].requires_grad else lambda: function(*inputs)


def wall_ms(call: Call, device: torch.device) -> float:
    synchronise = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronise()
    start = time.perf_counter()
    call()
    synchronise()
    return (time.perf_counter() - start) * 1000


def warm_up(call: Callable[[], Result], device: torch.device) -> tuple[Result, WarmUp]:
    """Makes a contender's first call, which compiles it and fills caches."""
    results: list[Result] = []
    wall_times: list[float] = []

    def timed_call() -> None:
        wall_times.append(wall_ms(lambda: results.append(call()), device))

    if device.type == "cuda":
        timed_call()
        peak = None
    else:
        peak = _cpu_peak_bytes(timed_call)
    return results[0], WarmUp(wall_times[0], peak)


def measure(name: str, call: Call, device: torch.device) -> Timing:
    return measure_together([Contender(name, call, warm_up(call, device)[1])], device)[0]


def measure_together(contenders: Sequence[Contender], device: torch.device) -> list[Timing]:
    """A timing for each contender. The first is the one that the others will be compared with."""
    if device.type == "cuda":
        return [_measure_on_gpu(contender, device) for contender in contenders]
    watch = ContentionWatch()
    samples = _interleaved_samples(contenders, watch)
    disturbed = watch.disturbed()
    timings = []
    for contender, wall_times in zip(contenders, samples, strict=True):
        assert contender.warm_up.peak_bytes is not None
        timing = _timing(contender.name, wall_times, wall_times, contender.warm_up.peak_bytes)
        timings.append(replace(timing, threads=torch.get_num_threads(), disturbed=disturbed))
    return timings


def measure_steps(name: str, steps: Sequence[Call], device: torch.device) -> Timing:
    """The time of one step, when the steps run in turn."""

    def every_step() -> None:
        for step in steps:
            step()

    total, count = measure(name, every_step, device), len(steps)
    if count == 1:
        return total
    return replace(
        total,
        median_ms=total.median_ms / count,
        low_ms=total.low_ms / count,
        high_ms=total.high_ms / count,
        call_ms=float(np.median([wall_ms(step, device) for step in steps])),
    )


def measure_host(name: str, steps: Sequence[Call], device: torch.device) -> Timing:
    """The time until a step returns, without waiting for the GPU. Only the last quarter counts.

    Each step runs once, so it finds nothing in a cache unless an earlier step put it there.
    """
    host_times: list[float] = []

    def timed(step: Call) -> None:
        start = time.perf_counter()
        step()
        host_times.append((time.perf_counter() - start) * 1000)

    peak_bytes = (_gpu_peak_bytes if device.type == "cuda" else _cpu_peak_bytes)(steps[0])
    wall_times = [wall_ms(partial(timed, step), device) for step in steps[1:]]
    last = len(steps) // 4
    return _timing(name, host_times[-last:], wall_times[-last:], peak_bytes)


def _timing(name: str, samples: list[float], wall_times: list[float], peak_bytes: int) -> Timing:
    low, median, high = np.percentile(samples, [10, 50, 90]).tolist()
    return Timing(name, median, low, high, float(np.median(wall_times)), peak_bytes, len(samples))


def _sample_count(sample_ms: float, device_type: str) -> int:
    affordable = _BUDGET_MS[device_type] / sample_ms
    return int(np.clip(affordable, _MIN_SAMPLES[device_type], _MAX_SAMPLES))


def _within(ratio: float, *times: float) -> bool:
    return max(times) <= ratio * min(times)


def _interleaved_samples(
    contenders: Sequence[Contender], watch: ContentionWatch
) -> list[list[float]]:
    """Wall times on the CPU. The contenders take turns, so that a changing load slows all alike."""
    samples: list[list[float]] = [[] for _ in contenders]

    def sample_until(counts: list[int]) -> None:
        missing = [count - len(taken) for count, taken in zip(counts, samples, strict=True)]
        # Each contender's turns are spread evenly over the period, however many it has.
        turns = [((n + 0.5) / count, at) for at, count in enumerate(missing) for n in range(count)]
        for _, at in sorted(turns):
            with contenders[at].settings():
                samples[at].append(wall_ms(contenders[at].call, torch.device("cpu")))

    sample_until([1] * len(contenders))
    for contender, taken in zip(contenders, samples, strict=True):
        # If the first call was about as fast as the second, it counts as a sample too.
        if _within(_AGREEING_RATIO, contender.warm_up.wall_ms, taken[0]):
            taken.append(contender.warm_up.wall_ms)
    sample_until([_sample_count(taken[0], "cpu") for taken in samples])
    if not watch.disturbed():
        sample_until(_needed_sample_counts(contenders, samples))
    return samples


def _needed_sample_counts(contenders: Sequence[Contender], samples: list[list[float]]) -> list[int]:
    """How many samples each contender needs, judged by those that it has."""
    counts = [
        len(taken) if _within(_AGREEING_RATIO, *taken) else _MIN_SAMPLES_IF_SPREAD
        for taken in samples
    ]
    medians = [float(np.median(taken)) for taken in samples]
    for other in range(1, len(samples)):
        # With few samples, two equally fast contenders would too often seem to differ.
        if contenders[other].needs_verdict and _within(_CLOSE_RATIO, medians[0], medians[other]):
            counts[0] = counts[other] = _MIN_SAMPLES_IF_CLOSE
    return counts


def _measure_on_gpu(contender: Contender, device: torch.device) -> Timing:
    call = contender.call
    with contender.settings():
        # Other work may have run since the warm-up, and emptied the allocator's cache.
        call()
        first_ms = wall_ms(call, device)
        count = _sample_count(first_ms, "cuda")
        wall_times = [first_ms, *(wall_ms(call, device) for _ in range(count - 1))]
        repeats = int(np.clip(_GRAPH_MS / min(wall_times), 1, _MAX_CALLS_PER_GRAPH))
        samples = _replay_ms(call, repeats, count)
        return _timing(contender.name, samples, wall_times, _gpu_peak_bytes(call))


def _replay_ms(call: Call, repeats: int, count: int) -> list[float]:
    """Samples of the device time per call. Replaying a CUDA graph leaves out Python's launch cost."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeats):
            call()
    time.sleep(_REST_SECONDS)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / repeats for start, end in itertools.pairwise(events)]


def _gpu_peak_bytes(call: Call) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def _cpu_peak_bytes(call: Call) -> int:
    """PyTorch records no peak memory on the CPU, so this sums the profiler's allocations and frees."""
    # The profiler would otherwise print its log to standard error.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = profile.kineto_results.events() if profile.kineto_results else []
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes), default=0)
