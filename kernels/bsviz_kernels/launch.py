"""Allocates results and scratch memory, and launches the kernels.

Tensors are [batch, heads, tokens, head size], already checked by the caller; `scale` is positive.
"""

import importlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bsviz_kernels._portable.merge import merge_slots
from bsviz_kernels.operands import aligned, by_pointer, tables_on
from bsviz_kernels.plan import Pass, Plan
from bsviz_kernels.schedule import LARGEST_TILE
from bsviz_kernels.tuning import Config, padded_head_size

_MERGE_ROWS = 4
_MERGE_SLOTS = 8

# For each Hopper kernel that has been tried, whether it compiled.
_compiles: dict[tuple[Pass, Config, torch.dtype, int], bool] = {}


class _Launch:
    """One kernel's launch: its schedule on the device, its scratch memory and its merges."""

    def __init__(self, plan: Plan, name: Pass, config: Config, query: Tensor, scale: float):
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


def _run(
    plan: Plan, name: Pass, query: Tensor, scale: float, body: Callable[[_Launch], None]
) -> None:
    """Gluon is experimental, so a Hopper kernel that does not compile gives way to the portable one."""
    config: Config = getattr(plan.configs, name)
    if config.fallback:
        kernel = name, config, query.dtype, query.shape[3]
        if _compiles.get(kernel, True):
            try:
                body(_Launch(plan, name, config, query, scale))
            except Exception as error:
                if kernel in _compiles or isinstance(error, (torch.OutOfMemoryError, MemoryError)):
                    raise
                _compiles[kernel] = False
                reason = f"The Hopper {name} kernel did not compile, so the portable one runs"
                warnings.warn(f"{reason}: {error}", RuntimeWarning, stacklevel=2)
            else:
                _compiles[kernel] = True
                return
        config = config.fallback
        plan.configs = plan.configs._replace(**{name: config})
    body(_Launch(plan, name, config, query, scale))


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

    def along_rows(launch: _Launch) -> None:
        slots, slot_log_sums = launch.scratch(launch.features), launch.scratch(1)
        operands = *launch.own(query), *launch.visited(key, value), *launch.own(output)
        launch.run(*operands, log_sums, slots, slot_log_sums, pair_counter)
        launch.merge(output, slots, log_sums, slot_log_sums)

    _run(plan, "forward", query, scale, along_rows)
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

    def along_rows(launch: _Launch) -> None:
        slots = launch.scratch(launch.features)
        operands = *launch.own(query), *launch.visited(key, value)
        launch.run(*operands, *launch.own(output, output_grad, dq), *statistics, slots)
        launch.merge(dq, slots)

    def along_columns(launch: _Launch) -> None:
        key_slots, value_slots = launch.scratch(launch.features), launch.scratch(launch.features)
        operands = *launch.visited(query), *launch.own(key, value), *launch.visited(output_grad)
        columns = [launch.dialect.visited_statistics(each, launch.config) for each in statistics]
        launch.run(*operands, *launch.own(dk, dv), *columns, key_slots, value_slots)
        launch.merge(dk, key_slots)
        launch.merge(dv, value_slots)

    _run(plan, "query_grad", query, scale, along_rows)
    _run(plan, "key_grad", query, scale, along_columns)
    return tuple(_trimmed(grad, head_size) for grad in (dq, dk, dv))
