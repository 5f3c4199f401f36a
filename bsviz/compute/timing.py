"""Times one call and measures its memory, in the same way for every contender."""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsviz.compute.records import Timing

Call = Callable[[], Any]

_BUDGET_MS = {"cuda": 100, "cpu": 1000}
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 25
# A replay has a fixed cost of some microseconds, so short calls are repeated within one graph.
_GRAPH_MS, _MOST_CALLS_A_GRAPH = 2, 20
# A card slows down as it draws power. A rest keeps one contender's heat from the next one's time.
_REST_SECONDS = 0.05


def as_call(function: Callable[..., Tensor], tensors: list[Tensor]) -> Call:
    """The forward pass, followed by the backward pass if the inputs want gradients."""
    *inputs, output_grad = tensors

    def forward_and_backward() -> Any:
        # Fresh leaves, since autograd ties a leaf to the stream on which it was first used.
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


def measure(name: str, call: Call, device: torch.device) -> Timing:
    # The first call compiles and fills caches, so it is neither timed nor weighed.
    call()
    first_ms = wall_ms(call, device)
    count = int(np.clip(_BUDGET_MS[device.type] / first_ms, _FEWEST_SAMPLES, _MOST_SAMPLES))
    samples = walls = [first_ms, *(wall_ms(call, device) for _ in range(count - 1))]
    if device.type == "cuda":
        repeats = int(np.clip(_GRAPH_MS / min(walls), 1, _MOST_CALLS_A_GRAPH))
        samples, peak = _replay_ms(call, repeats, count), _gpu_peak_bytes(call)
    else:
        peak = _cpu_peak_bytes(call)
    low, median, high = np.percentile(samples, [10, 50, 90]).tolist()
    return Timing(name, median, low, high, float(np.median(walls)), peak)


def _replay_ms(call: Call, repeats: int, count: int) -> list[float]:
    """Device time a call, from replays of a CUDA graph, which leave Python's launch cost out."""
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
    """PyTorch keeps no peak for the CPU, so its allocations and frees are replayed."""
    # The profiler would otherwise announce itself on standard error.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = profile.kineto_results.events() if profile.kineto_results else []
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes), default=0)
