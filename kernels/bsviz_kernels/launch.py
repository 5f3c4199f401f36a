"""Allocates results and scratch memory, and launches the kernels.

Tensors are [batch, heads, tokens, head size], already checked by the caller; `scale` is positive.
"""

import math
from typing import Any

import torch
from torch import Tensor

from bsviz_kernels._portable.backward import key_grad, query_grad
from bsviz_kernels._portable.forward import attend
from bsviz_kernels._portable.merge import merge_slots
from bsviz_kernels.operands import aligned, by_pointer, by_rows, tables_on
from bsviz_kernels.plan import Plan
from bsviz_kernels.schedule import LARGEST_TILE, Schedule
from bsviz_kernels.tuning import Config, padded_head_size

_MERGE_ROWS = 4
_MERGE_SLOTS = 8


class _Pass:
    """One kernel's launch: its schedule on the device, its scratch memory and its merges."""

    def __init__(self, plan: Plan, schedule: Schedule, config: Config, query: Tensor, scale: float):
        self.first_use = schedule not in plan.uploads
        self.tables = tables_on(query.device, plan, schedule)
        self.schedule, self.config, self.query = schedule, config, query
        _, self.heads, self.seq_len, self.head_size = query.shape
        self.features = padded_head_size(self.head_size)
        self.scalars = self.seq_len, self.heads, plan.group, scale * math.log2(math.e)

    def own(self, *tensors: Tensor) -> list[Any]:
        return [by_rows(tensor, self.config.height, self.config.tma) for tensor in tensors]

    def visited(self, *tensors: Tensor) -> list[Any]:
        return [by_rows(tensor, self.config.width, self.config.tma) for tensor in tensors]

    def scratch(self, per_row: int) -> Tensor:
        size = self.schedule.slot_count * self.config.height * per_row
        return self.query.new_empty(size, dtype=torch.float32)

    def run(self, kernel: Any, *arguments: Any) -> None:
        config, tables = self.config, self.tables
        kernel[(len(self.schedule.tasks),)](
            *arguments,
            tables.tasks,
            tables.visits,
            tables.masks,
            *self.scalars,
            config.height,
            config.width,
            self.head_size,
            self.features,
            num_warps=config.warps,
            num_stages=config.stages,
        )

    def merge(
        self,
        result: Tensor,
        slots: Tensor,
        log_sums: Tensor | None = None,
        slot_log_sums: Tensor | None = None,
    ) -> None:
        # An empty launch still compiles, so a later pattern with long rows finds the kernel ready.
        if len(self.schedule.merges) or self.first_use:
            merge_slots[(len(self.schedule.merges), self.config.height // _MERGE_ROWS)](
                by_pointer(result),
                log_sums,
                slots,
                slot_log_sums,
                self.tables.merges,
                self.seq_len,
                self.heads,
                self.config.height,
                _MERGE_ROWS,
                _MERGE_SLOTS,
                self.head_size,
                self.features,
                num_warps=max(1, self.features // 32),
            )


def _statistics_for(query: Tensor) -> Tensor:
    """A number for each query token, padded to whole tiles so that kernels need no bounds."""
    batch, heads, seq_len, _ = query.shape
    padding = -seq_len % LARGEST_TILE
    # One kernel may read padding that another, with smaller tiles, never wrote.
    allocate = query.new_zeros if padding else query.new_empty
    return allocate((batch, heads, seq_len + padding), dtype=torch.float32)


def _trimmed(tensor: Tensor, head_size: int) -> Tensor:
    return tensor if tensor.shape[-1] == head_size else tensor[..., :head_size].contiguous()


def forward(
    plan: Plan,
    scale: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pair_counter: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The output and its log sums. The kernel adds the pairs it multiplies to `pair_counter`."""
    head_size = query.shape[-1]
    query, key, value = aligned(query), aligned(key), aligned(value)
    output = query.new_empty(query.shape)
    log_sums = _statistics_for(query)

    rows = _Pass(plan, plan.forward, plan.configs.forward, query, scale)
    slots, slot_log_sums = rows.scratch(rows.features), rows.scratch(1)
    operands = *rows.own(query), *rows.visited(key, value), *rows.own(output)
    rows.run(attend, *operands, log_sums, slots, slot_log_sums, pair_counter)
    rows.merge(output, slots, log_sums, slot_log_sums)
    return _trimmed(output, head_size), log_sums


def backward(
    plan: Plan,
    scale: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """dQ, dK and dV."""
    head_size = query.shape[-1]
    query, key, value, output, output_grad = map(aligned, (query, key, value, output, output_grad))
    grads = [tensor.new_empty(tensor.shape) for tensor in (query, key, value)]
    statistics = log_sums, _statistics_for(query)

    rows = _Pass(plan, plan.query_grad, plan.configs.query_grad, query, scale)
    slots = rows.scratch(rows.features)
    operands = *rows.own(query), *rows.visited(key, value), *rows.own(output, output_grad, grads[0])
    rows.run(query_grad, *operands, *statistics, slots)
    rows.merge(grads[0], slots)

    columns = _Pass(plan, plan.key_grad, plan.configs.key_grad, query, scale)
    key_slots, value_slots = columns.scratch(columns.features), columns.scratch(columns.features)
    operands = *columns.visited(query), *columns.own(key, value), *columns.visited(output_grad)
    columns.run(key_grad, *operands, *columns.own(*grads[1:]), *statistics, key_slots, value_slots)
    columns.merge(grads[1], key_slots)
    columns.merge(grads[2], value_slots)
    return tuple(_trimmed(grad, head_size) for grad in grads)
