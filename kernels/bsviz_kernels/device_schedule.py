"""A schedule's tables on the device, whether they were built there or on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels.schedule import Schedule
from bsviz_kernels.tiles import Indices

# A captured CUDA graph holds raw addresses, so the tables that it reads must never be freed.
_captured: dict[int, Any] = {}


class DeviceSchedule(NamedTuple):
    """`Schedule` describes the tables."""

    tasks: Tensor
    visits: Tensor
    masks: Tensor | None
    """None for the list kernels on chosen blocks."""
    merges: Tensor
    worker_starts: Tensor
    slot_count: int
    no_scratch: Tensor
    """An empty float32 tensor. It saves an allocation in each launch that splits no row."""
    is_reused: bool = False
    """Whether the tables outlive the call, as those built on the host do."""


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def keep_if_captured(tables: Any) -> None:
    """Keeps cached tables for ever if a CUDA graph is recording a launch that reads them."""
    if tables.is_reused and is_capturing(tables.visits):
        _captured[id(tables)] = tables


def upload(tables: Sequence[Indices], device: torch.device) -> list[Tensor]:
    """Copies tables to the device as int32, in one transfer. Each starts at a multiple of 16 bytes."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("Call attention once with these shapes before capturing a graph.")
    padded_sizes = [table.size + -table.size % 4 for table in tables]
    starts = np.cumsum([0, *padded_sizes]).tolist()
    joined = np.zeros(starts[-1], np.int32)
    for table, start in zip(tables, starts, strict=False):
        joined[start : start + table.size] = table.ravel()
    on_device = torch.from_numpy(joined).to(device)
    return [
        on_device[start : start + table.size].view(table.shape)
        for table, start in zip(tables, starts, strict=False)
    ]


def on_device(schedule: Schedule, device: torch.device) -> DeviceSchedule:
    tasks, visits, masks, merges, worker_starts = upload(schedule.tables, device)
    no_scratch = tasks.new_empty(0, dtype=torch.float32)
    return DeviceSchedule(
        tasks, visits, masks, merges, worker_starts, schedule.slot_count, no_scratch, is_reused=True
    )
