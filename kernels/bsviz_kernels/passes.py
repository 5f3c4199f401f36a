"""Runs the tuned kernels on given schedules: it allocates results and scratch memory.

Queries, keys, values and their gradients are [batch, heads, tokens, head size], and `aligned`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule
from bsviz_kernels.hopper import query_sums
from bsviz_kernels.kernel_launcher import KernelLauncher
from bsviz_kernels.operands import aligned_statistic
from bsviz_kernels.options import Options
from bsviz_kernels.schedule import LARGEST_TILE

BoundForward = Callable[[Options, Tensor, Tensor, Tensor], Tensor]
"""Takes the options and q, k and v, and gives the output."""


class Prepared(NamedTuple):
    """One pass that is ready to run."""

    launcher: KernelLauncher
    schedule: DeviceSchedule


def _in_whole_tiles(statistic: Tensor) -> Tensor:
    """Pads [batch, heads, tokens] with zeros, so that the kernels need no bounds checks."""
    padding = -statistic.shape[2] % LARGEST_TILE
    return (
        torch.nn.functional.pad(statistic, (0, padding))
        if padding
        else aligned_statistic(statistic)
    )


def forward(
    prepared: Sequence[Prepared], options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the output and the lse."""
    ((launcher, schedule),) = prepared
    batch, heads, tokens, _ = query.shape
    padding = -tokens % LARGEST_TILE
    output = query.new_empty((batch, heads, tokens, value.shape[3]))
    lse = schedule.no_scratch.new_empty((batch, heads, tokens + padding))

    slots, slot_lse = launcher.scratch(schedule, output), launcher.scratch(schedule)
    launcher.run(schedule, options, (query, key, value, output), lse, slots, slot_lse)
    launcher.merge(schedule, output, slots, lse, slot_lse, options.sinks)
    return output, lse[..., :tokens] if padding else lse


def bound_forward(prepared: Sequence[Prepared], *like: Tensor) -> BoundForward:
    """Like `forward` without the lse, for inputs with the shapes and strides of `like`.

    It prepares all that it can in advance, so a call takes less time on the host.
    """
    ((launcher, schedule),) = prepared
    if len(schedule.merges):
        return lambda options, *inputs: forward(prepared, options, *inputs)[0]
    batch, heads, tokens, _ = like[0].shape
    shape, no_scratch = (batch, heads, tokens, like[2].shape[3]), schedule.no_scratch
    lse_size = batch * heads * (tokens + -tokens % LARGEST_TILE)
    launch = launcher.bind(schedule, (*like, like[0].new_empty(shape, device="meta")))

    def run(options: Options, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        output, lse = query.new_empty(*shape), no_scratch.new_empty(lse_size)
        launch(options, (query, key, value, output), lse, no_scratch, no_scratch)
        return output

    return run


def backward(
    prepared: Sequence[Prepared],
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    lse: Tensor,
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """Returns dQ, dK, dV and the deltas. `prepared` is the two passes, or only the fused one."""
    inputs, tokens, lse = (query, key, value), query.shape[2], _in_whole_tiles(lse)
    dq, dk, dv = (each.new_empty(each.shape) for each in inputs)
    if options.lse_grad is not None:
        options = options._replace(lse_grad=_in_whole_tiles(options.lse_grad))
    by_key = *inputs, output_grad, dk, dv
    if prepared[0].launcher.config.fused:
        deltas, sums = query_sums.begin(options, output, output_grad, lse)
        _along_keys(prepared[0], options, by_key, (lse, deltas), sums)
        query_sums.finish(options, sums, dq)
    else:
        deltas = _along_queries(prepared[0], options, (*inputs, output, output_grad, dq), lse)
        _along_keys(prepared[1], options, by_key, (lse, deltas))
    return dq, dk, dv, deltas if tokens == deltas.shape[2] else deltas[..., :tokens]


def _along_queries(
    prepared: Prepared, options: Options, tensors: Sequence[Tensor], lse: Tensor
) -> Tensor:
    """Writes dQ, the last of `tensors`, and returns the deltas."""
    (launcher, schedule), dq = prepared, tensors[-1]
    # An empty row has no task to write its delta, but a taller tile may still read it.
    deltas = torch.zeros_like(lse) if options.lse_grad is None else -options.lse_grad
    slots = launcher.scratch(schedule, dq)
    launcher.run(schedule, options, tensors, lse, deltas, slots)
    launcher.merge(schedule, dq, slots)
    return deltas


def _along_keys(
    prepared: Prepared,
    options: Options,
    tensors: Sequence[Tensor],
    statistics: Sequence[Tensor],
    *more: Tensor,
) -> None:
    """Writes dK and dV, the last two of `tensors`. `statistics` are the lse and the deltas."""
    (launcher, schedule), grads = prepared, tensors[-2:]
    slots = [launcher.scratch(schedule, each) for each in grads]
    visited = [launcher.bindings.visited_statistics(each, launcher.config) for each in statistics]
    launcher.run(schedule, options, tensors, *visited, *slots, *more)
    for grad, its_slots in zip(grads, slots, strict=True):
        launcher.merge(schedule, grad, its_slots)
