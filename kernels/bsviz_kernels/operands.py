"""Puts tensors and schedules into the forms that the kernels take."""

from typing import NamedTuple

import torch
from torch import Tensor

from bsviz_kernels.plan import Plan
from bsviz_kernels.schedule import Schedule

ALIGNMENT = 16
"""Bytes. Vector loads and TMA need every row to start at a multiple of it."""

# A captured CUDA graph holds bare addresses, so the tables it reads must never be freed.
_captured: set[Tensor] = set()


class DeviceTables(NamedTuple):
    tasks: Tensor
    visits: Tensor
    masks: Tensor
    merges: Tensor
    worker_starts: Tensor


def tables_on(device: torch.device, plan: Plan, schedule: Schedule) -> DeviceTables:
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    if schedule not in plan.uploads:
        if capturing:
            raise RuntimeError("Call attention once with these shapes before capturing a graph.")
        uploads = (torch.from_numpy(table).to(device) for table in schedule.tables)
        plan.uploads.setdefault(schedule, DeviceTables(*uploads))
    tables: DeviceTables = plan.uploads[schedule]
    if capturing:
        _captured.update(tables)
    return tables


def aligned(tensor: Tensor) -> Tensor:
    """The tensor itself if the kernels can read it in place; else a copy, zero-padded if need be."""
    step = ALIGNMENT // tensor.element_size()
    if tensor.shape[-1] % step:
        return torch.nn.functional.pad(tensor, (0, -tensor.shape[-1] % step)).contiguous()
    *outer, last = tensor.stride()
    usable = last == 1 and tensor.data_ptr() % ALIGNMENT == 0
    for size, stride in zip(tensor.shape, outer, strict=False):
        usable = usable and (size == 1 or (stride > 0 and stride % step == 0))
    return tensor if usable else tensor.clone(memory_format=torch.contiguous_format)


def strides_of(tensor: Tensor) -> list[int]:
    """Strides in elements. That of an axis of one entry is arbitrary, so it is made a tidy one."""
    sizes, strides = tensor.shape, tensor.stride()
    return [strides[axis] if sizes[axis] > 1 else sizes[3] for axis in range(3)] + [1]


def by_pointer(tensor: Tensor) -> tuple[Tensor, int, int, int]:
    # In bytes all strides are multiples of 16, so Triton never specialises them in a second way.
    batch, head, token, _ = strides_of(tensor)
    size = tensor.element_size()
    return tensor, batch * size, head * size, token * size
