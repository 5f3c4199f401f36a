"""Runs the tuned kernels on given schedules: it allocates results and scratch memory.

Queries, keys, values and their gradients are [batch, heads, tokens, head size], and `aligned`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule
from bsviz_kernels.kernel_launcher import KernelLauncher
from bsviz_kernels.operands import aligned_statistic
from bsviz_kernels.options import Options
from bsviz_kernels.schedule import LARGEST_TILE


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
    """Returns dQ, dK, dV and the deltas."""
    (by_query, query_schedule), (by_key, key_schedule) = prepared
    tokens, lse = query.shape[2], _in_whole_tiles(lse)
    dq, dk, dv = (
        query.new_empty(query.shape),
        key.new_empty(key.shape),
        value.new_empty(value.shape),
    )
    # An empty row has no task to write its delta, but a taller tile may still read it.
    if options.lse_grad is None:
        deltas = torch.zeros_like(lse)
    else:
        lse_grad = _in_whole_tiles(options.lse_grad)
        options, deltas = options._replace(lse_grad=lse_grad), -lse_grad

    slots = by_query.scratch(query_schedule, dq)
    tensors = query, key, value, output, output_grad, dq
    by_query.run(query_schedule, options, tensors, lse, deltas, slots)
    by_query.merge(query_schedule, dq, slots)

    key_slots, value_slots = by_key.scratch(key_schedule, dk), by_key.scratch(key_schedule, dv)
    statistics = [by_key.bindings.visited_statistics(each, by_key.config) for each in (lse, deltas)]
    tensors = query, key, value, output_grad, dk, dv
    by_key.run(key_schedule, options, tensors, *statistics, key_slots, value_slots)
    by_key.merge(key_schedule, dk, key_slots)
    by_key.merge(key_schedule, dv, value_slots)
    return dq, dk, dv, deltas if tokens == deltas.shape[2] else deltas[..., :tokens]
