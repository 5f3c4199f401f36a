"""Puts tensors into the forms that the kernels take."""

import torch
from torch import Tensor

ALIGNMENT = 16
"""Bytes. Vector loads and TMA need every row to start at a multiple of it."""


def aligned(tensor: Tensor) -> Tensor:
    """The tensor itself if the kernels can read it in place; else a copy, zero-padded if need be."""
    step = ALIGNMENT // tensor.element_size()
    if tensor.shape[-1] % step:
        return torch.nn.functional.pad(tensor, (0, -tensor.shape[-1] % step)).contiguous()
    usable = tensor.data_ptr() % ALIGNMENT == 0 and tensor.stride(3) == 1
    if usable and not tensor.is_contiguous():
        usable = all(stride > 0 and stride % step == 0 for stride in strides_of(tensor)[:3])
    return tensor if usable else tensor.clone(memory_format=torch.contiguous_format)


def strides_of(tensor: Tensor) -> list[int]:
    """Strides in elements. That of an axis of one entry is arbitrary, so it is made a tidy one."""
    batch, heads, tokens, features = tensor.shape
    by_batch, by_head, by_token, _ = tensor.stride()
    return [
        by_batch if batch > 1 else features,
        by_head if heads > 1 else features,
        by_token if tokens > 1 else features,
        1,
    ]


def by_pointer(tensor: Tensor) -> tuple[Tensor, int, int, int]:
    # In bytes all strides are multiples of 16, so Triton never specialises them in a second way.
    batch, head, token, _ = strides_of(tensor)
    size = tensor.element_size()
    return tensor, batch * size, head * size, token * size
