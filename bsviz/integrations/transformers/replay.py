"""Replays the attention of a single query from a CUDA graph.

Decoding is limited by the host, and launching the kernels takes it longer than the GPU needs to run
them. A graph launches at once, but only on fixed memory, so the attended keys are copied there.
All layers of one shape share a graph.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bsviz.cache import SizedCache
from bsviz.compute.backends import resolve_for_lists
from bsviz.compute.derivatives import inside_transform
from bsviz.integrations.transformers.combined import first_row_pattern, rounded_length
from bsviz.integrations.transformers.operands import Operands

# Copying more keys and values than this would take the GPU about as long as the host saves.
_MOST_BYTES = 2**25


class _Graph:
    def __init__(self, like: Operands, capacity: int) -> None:
        q, k, v, sinks = like[:4]
        # The graph serves later calls both inside and outside of inference mode.
        with torch.inference_mode(False), torch.no_grad():
            k, v = (each.new_zeros((*each.shape[:2], capacity, each.shape[3])) for each in (k, v))
            sinks = None if sinks is None else sinks.new_zeros(sinks.shape)
            self.inputs = Operands(q.new_zeros(q.shape), k, v, sinks, *like[4:])
            self.spans = q.new_zeros((len(q), 2), dtype=torch.int64)
            self.graph = torch.cuda.CUDAGraph()
            self.output = self._record(capacity)
        self.used, self.intervals = self.inputs, [[0, 0]] * len(q)
        self.nbytes = k.nbytes + v.nbytes

    def _record(self, capacity: int) -> Tensor:
        def run() -> Tensor:
            return self.inputs.run(first_row_pattern(capacity), self.spans[:, 0], self.spans)

        # The first call compiles the kernels and uploads their tables, which cannot be recorded.
        run()
        # `torch.cuda.graph` would also wait for the GPU and empty its memory cache.
        with torch.cuda.stream(torch.cuda.Stream()):
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                return run()
            finally:
                self.graph.capture_end()

    def replay(
        self, operands: Operands, intervals: list[Any], spans: Callable[[], Tensor]
    ) -> Tensor:
        q, k, v, sinks = operands[:4]
        if self.used.k.shape[2] != k.shape[2]:
            self.used = self.inputs.sliced(0, k.shape[2])
        if intervals != self.intervals:
            self.spans.copy_(spans())
            self.intervals = intervals
        used = self.used
        used.q.copy_(q)
        used.k.copy_(k)
        used.v.copy_(v)
        if used.sinks is not None and sinks is not None:
            used.sinks.copy_(sinks)
        self.graph.replay()
        return self.output.clone()


_graphs: SizedCache[_Graph] = SizedCache(lambda graph: graph.nbytes, 4 * _MOST_BYTES, max_entries=8)


def replayed(
    operands: Operands, intervals: list[Any], spans: Callable[[], Tensor]
) -> Tensor | None:
    """The output, or None if a graph does not suit the call.

    Each sample attends an interval of k, as [first, end]. `spans` gives those on the device.
    """
    q, k, v, sinks, *settings = operands
    if not q.is_cuda or torch.is_grad_enabled() or type(q) is not Tensor or inside_transform():
        return None
    device = q.get_device()
    if not 0 < k.nbytes + v.nbytes <= _MOST_BYTES or device != torch.cuda.current_device():
        return None
    if torch.cuda.is_current_stream_capturing():
        return None
    # Calls from another thread or stream could overlap in the graph's memory.
    owner = device, threading.get_ident(), torch.accelerator.current_stream(device).stream_id
    capacity = rounded_length(k.shape[2])
    key = owner, q.shape, q.dtype, k.shape[1], v.shape[3], capacity, sinks is None, *settings
    if (graph := _graphs.find(key)) is None:
        head_size = max(q.shape[3], v.shape[3])
        if resolve_for_lists(operands.backend, q.device, q.dtype, head_size) != "triton":
            return None
        graph = _graphs.get(key, lambda: _Graph(operands, capacity))
    return graph.replay(operands, intervals, spans)
