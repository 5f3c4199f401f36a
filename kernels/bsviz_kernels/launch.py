"""Allocates results and scratch memory, and launches the kernels.

Tensors are [batch, heads, tokens, head size], already checked by the caller; `scale` is positive.
"""

import importlib
import math
from typing import Any

import torch
from torch import Tensor

from bsviz_kernels._hopper.trial import passes_trial
from bsviz_kernels._portable.merge import merge_slots
from bsviz_kernels.operands import aligned, by_pointer, tables_on
from bsviz_kernels.plan import Pass, Plan
from bsviz_kernels.schedule import LARGEST_TILE
from bsviz_kernels.tuning import Config, padded_head_size

_MERGE_ROWS = 4
_MERGE_SLOTS = 8


class _Launch:
    """One kernel's launch: its schedule on the device, its scratch memory and its merges."""

    def __init__(self, plan: Plan, name: Pass, query: Tensor, scale: float):
        config: Config = getattr(plan.configs, name)
        family = "_hopper" if config.hopper else "_portable"
        self.dialect = importlib.import_module(f"bsviz_kernels.{family}.dialect")
        self.name, self.config, self.query = name, config, query
        self.schedule = plan.schedule(name, config)
        self.first_use = self.schedule not in plan.uploads
        self.tables = tables_on(query.device, plan, self.schedule)
        _, self.heads, self.seq_len, self.head_size = query.shape
        self.features = padded_head_size(self.head_size)
        self.scalars = self.seq_len, self.heads, plan.group, scale * math.log2(math.e)

    def own(self, *tensors: Tensor) -> list[Any]:
        return [self.dialect.rows(tensor, self.config, visited=False) for tensor in tensors]

    def visited(self, *tensors: Tensor) -> list[Any]:
        return [self.dialect.rows(tensor, self.config, visited=True) for tensor in tensors]

    def scratch(self, per_row: int) -> Tensor:
        size = self.schedule.slot_count * self.config.height * per_row
        return self.query.new_empty(size, dtype=torch.float32)

    def run(self, *operands: Any) -> None:
        tables = self.tables
        arguments = *operands, tables.tasks, tables.visits, tables.masks, *self.scalars
        self.dialect.launch(self.name, self.config, tables, self.head_size, *arguments)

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


def _use_what_works(plan: Plan, query: Tensor, passes: tuple[Pass, ...]) -> None:
    """Gluon is experimental, so a Hopper kernel has to pass a trial before it is used."""
    configs: dict[str, Config] = {name: getattr(plan.configs, name) for name in passes}
    if plan.on_trial or not query.is_cuda or not any(each.hopper for each in configs.values()):
        return
    launches = forward, backward
    if not passes_trial(launches, plan.card, plan.configs, passes, query):
        portable = {name: config.fallback or config for name, config in configs.items()}
        plan.configs = plan.configs._replace(**portable)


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
    output, log_sums = query.new_empty(query.shape), _statistics_for(query)

    _use_what_works(plan, query, ("forward",))
    rows = _Launch(plan, "forward", query, scale)
    slots, slot_log_sums = rows.scratch(rows.features), rows.scratch(1)
    operands = *rows.own(query), *rows.visited(key, value), *rows.own(output)
    rows.run(*operands, log_sums, slots, slot_log_sums, pair_counter)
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
    dq, dk, dv = (tensor.new_empty(tensor.shape) for tensor in (query, key, value))
    # Zeros, since an empty row gets no task to write its entry, yet a taller tile may read it.
    statistics = log_sums, torch.zeros_like(log_sums)

    _use_what_works(plan, query, ("query_grad", "key_grad"))
    rows = _Launch(plan, "query_grad", query, scale)
    slots = rows.scratch(rows.features)
    operands = *rows.own(query), *rows.visited(key, value), *rows.own(output, output_grad, dq)
    rows.run(*operands, *statistics, slots)
    rows.merge(dq, slots)

    columns = _Launch(plan, "key_grad", query, scale)
    key_slots, value_slots = columns.scratch(columns.features), columns.scratch(columns.features)
    operands = *columns.visited(query), *columns.own(key, value), *columns.visited(output_grad)
    by_query = [columns.dialect.visited_statistics(each, columns.config) for each in statistics]
    columns.run(*operands, *columns.own(dk, dv), *by_query, key_slots, value_slots)
    columns.merge(dk, key_slots)
    columns.merge(dv, value_slots)
    return tuple(_trimmed(grad, head_size) for grad in (dq, dk, dv))
