"""A schedule's tables on the device, whether they were built there or on the host."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels.schedule import Schedule
from bsviz_kernels.tiles import Indices, TooManyTilesError

_MAX_VISITS = 10**9
# A captured CUDA graph holds raw addresses, so the tables that it reads must never be freed.
_captured: dict[int, Any] = {}
_in_compiled_code = ContextVar("in_compiled_code", default=False)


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


def require_room(visits: int) -> None:
    """Refuses a table that is built on the device, if its offsets would not fit in 32 bits."""
    if visits > _MAX_VISITS:
        raise TooManyTilesError(
            f"This call lists up to {visits:,} key tiles, and the limit is {_MAX_VISITS:,}. Use fewer "
            "slots or a larger query_block, or run a few heads or samples at a time."
        )


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def keep_if_captured(tables: Any, on: Tensor) -> None:
    """Keeps cached tables for ever, if a CUDA graph is recording on the device of `on`."""
    if is_capturing(on):
        _captured[id(tables)] = tables


@contextmanager
def in_compiled_code() -> Iterator[None]:
    """Makes another thread allocate the tables that are uploaded inside this context.

    While torch.compile prepares a CUDA graph, it takes over all that the calling thread allocates.
    Cached tables must outlive that.
    """
    token = _in_compiled_code.set(True)
    try:
        yield
    finally:
        _in_compiled_code.reset(token)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _copy(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies on a stream of its own, so that the host does not wait for work that is queued."""
    with torch.cuda.stream(_copy_stream(device)):
        return tensor.to(device)


def _contiguous_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def upload(tables: Sequence[Indices], device: torch.device) -> list[Tensor]:
    """Copies tables to the device as int32, in one transfer. Each starts at a multiple of 16 bytes."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("Call attention once with these shapes before capturing a graph.")
    padded_sizes = [table.size + -table.size % 4 for table in tables]
    starts = list(accumulate(padded_sizes, initial=0))
    joined = np.empty(starts[-1], np.int32)
    for table, start in zip(tables, starts, strict=False):
        joined[start : start + table.size] = table.ravel()
    on_device = torch.from_numpy(joined)
    if device.type == "cuda":
        if _in_compiled_code.get():
            with ThreadPoolExecutor(1) as other_thread:
                on_device = other_thread.submit(_copy, on_device, device).result()
        else:
            on_device = _copy(on_device, device)
        # Its memory must not be reused while the caller's stream still has work that reads it.
        on_device.record_stream(torch.cuda.current_stream(device))
    else:
        on_device = on_device.to(device)
    return [
        on_device.as_strided(table.shape, _contiguous_strides(table.shape), start)
        for table, start in zip(tables, starts, strict=False)
    ]


def on_device(schedule: Schedule, device: torch.device) -> DeviceSchedule:
    tasks, visits, masks, merges, worker_starts = upload(schedule.tables, device)
    no_scratch = tasks.new_empty(0, dtype=torch.float32)
    return DeviceSchedule(
        tasks, visits, masks, merges, worker_starts, schedule.slot_count, no_scratch, is_reused=True
    )
