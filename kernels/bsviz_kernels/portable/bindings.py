"""Converts arguments for the portable kernels. See `kernel_launcher.Bindings`."""

from typing import Any

from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from bsviz_kernels.operands import Converter, Role, with_byte_strides
from bsviz_kernels.plan import Pass
from bsviz_kernels.portable.backward import key_grad, query_grad
from bsviz_kernels.portable.forward import attend
from bsviz_kernels.triton_internals import without_checks
from bsviz_kernels.tuning import Config, padded_head_size

_KERNELS: dict[Pass, Any] = {"forward": attend, "query_grad": query_grad, "key_grad": key_grad}
_Descriptor = without_checks(TensorDescriptor)


def kernel(name: Pass, config: Config) -> Any:
    return _KERNELS[name]


def operand(config: Config, role: Role, head_size: int) -> Converter:
    if not config.tma:
        return lambda tensor, shape, strides: with_byte_strides(tensor, strides)
    rows = (1, config.tile_n) if role == "visited" else (config.packed_heads, config.tile_m)
    box = [1, *rows, padded_head_size(head_size)]
    return lambda tensor, shape, strides: _Descriptor(tensor, shape, strides, box)


def visited_statistics(tensor: Tensor, config: Config) -> Any:
    return tensor


def settings(
    name: Pass, config: Config, head_size: int, value_size: int
) -> tuple[tuple[Any, ...], dict[str, int]]:
    sizes = head_size, padded_head_size(head_size), value_size, padded_head_size(value_size)
    packing = () if name == "key_grad" else (config.packed_heads,)
    constants = config.tile_m, config.tile_n, *sizes, *packing
    return constants, {"num_warps": config.warps, "num_stages": config.stages}
