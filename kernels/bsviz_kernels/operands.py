"""Converts [batch, heads, tokens, head size] tensors to the forms that the kernels take."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

Role = Literal["own", "visited", "output"]
"""How a tuned kernel uses a tensor: for a task's own rows, for one tile in each visit, or as the
result of the forward pass.
"""

Converter = Callable[[Tensor, Sequence[int], Sequence[int]], Any]
"""Makes a kernel's argument from a tensor, its shape and its `strides_of`."""

ALIGNMENT = 16
"""Bytes. Vector loads and TMA need every row to start at a multiple of it."""


def is_aligned(tensor: Tensor) -> bool:
    """Whether the kernels can read the tensor in place."""
    step = ALIGNMENT // tensor.itemsize
    if tensor.shape[3] % step or tensor.data_ptr() % ALIGNMENT:
        return False
    if tensor.is_contiguous():
        return True
    batch, head, token, _ = strides_of(tensor)
    in_steps = batch % step == head % step == token % step == 0
    return in_steps and min(batch, head, token) > 0 and tensor.stride(3) == 1


def aligned(tensor: Tensor) -> Tensor:
    """Returns the tensor if the kernels can read it in place, or else a copy, padded if needed."""
    if is_aligned(tensor):
        return tensor
    if padding := -tensor.shape[3] % (ALIGNMENT // tensor.itemsize):
        return torch.nn.functional.pad(tensor, (0, padding)).contiguous()
    return tensor.clone(memory_format=torch.contiguous_format)


def aligned_statistic(statistic: Tensor) -> Tensor:
    """Like `aligned`, for a [batch, heads, tokens] tensor, which must be contiguous."""
    usable = statistic.is_contiguous() and statistic.data_ptr() % ALIGNMENT == 0
    return statistic if usable else statistic.clone(memory_format=torch.contiguous_format)


def strides_of(tensor: Tensor) -> list[int]:
    """Strides in elements. An axis of size 1 can have any stride, so it gets an aligned one."""
    batch, heads, tokens, head_size = tensor.shape
    by_batch, by_head, by_token, _ = tensor.stride()
    return [
        by_batch if batch > 1 else head_size,
        by_head if heads > 1 else head_size,
        by_token if tokens > 1 else head_size,
        1,
    ]


def with_byte_strides(tensor: Tensor, strides: Sequence[int]) -> tuple[Tensor, int, int, int]:
    # Strides in bytes are always multiples of 16, so Triton compiles only one variant for them.
    size = tensor.itemsize
    return tensor, strides[0] * size, strides[1] * size, strides[2] * size


def by_pointer(tensor: Tensor) -> tuple[Tensor, int, int, int]:
    """Returns the tensor with its batch, head and token strides in bytes."""
    return with_byte_strides(tensor, strides_of(tensor))
