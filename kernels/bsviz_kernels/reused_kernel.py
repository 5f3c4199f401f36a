"""Launches a kernel without Triton's look-up, which takes longer than a small kernel runs."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from torch import Tensor

from bsviz_kernels.options import Options

_LARGEST_INT32 = 2**31 - 1


class ReusedKernel:
    """A Triton kernel that remembers its compiled form for each *variant*.

    A variant must name everything that Triton would compile again for: the device, the constants, the
    compiler's flags, the tensors' dtypes, and which arguments are None. The kernel must not
    specialise on its integers, or on the alignment of a tensor that can be misaligned.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._compiled: dict[Hashable, Any] = {}

    def launch(
        self, variant: Hashable, grid: tuple[int, int], *arguments: Any, **flags: int
    ) -> None:
        if (compiled := self._compiled.get(variant)) is not None:
            compiled[*grid, 1](*arguments)
        else:
            # The interpreter returns None, so it comes here every time.
            self._compiled[variant] = self._kernel[grid](*arguments, **flags)

    def bind(
        self, variant: Hashable, grid: tuple[int, int], flags: dict[str, int]
    ) -> Callable[..., None]:
        """Returns `launch` as a function of only the kernel's arguments."""
        if (compiled := self._compiled.get(variant)) is None:
            return partial(self.launch, variant, grid, **flags)
        launch: Callable[..., None] = compiled[*grid, 1]
        return launch


def dtype_of(tensor: Tensor | None) -> Hashable:
    return None if tensor is None else tensor.dtype


def option_types(options: Options) -> Hashable:
    return tuple(map(type, options))


def stride_types(*operands: tuple[Tensor, int, int, int]) -> Hashable:
    """Which strides of `by_pointer` operands need 64 bits. Usually none does."""
    strides = [stride for operand in operands for stride in operand[1:]]
    if max(strides, default=0) <= _LARGEST_INT32:
        return None
    return tuple(stride > _LARGEST_INT32 for stride in strides)
