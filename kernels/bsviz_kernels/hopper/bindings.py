"""Converts arguments for the Hopper kernels. See `kernel_launcher.Bindings`."""

from functools import cache
from typing import Any

from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from bsviz_kernels.hopper.backward import key_grad, query_grad
from bsviz_kernels.hopper.forward import attend
from bsviz_kernels.hopper.fused_backward import fused_grad
from bsviz_kernels.hopper.wide_backward import wide_key_grad
from bsviz_kernels.operands import Converter, Role
from bsviz_kernels.plan import Pass
from bsviz_kernels.triton_internals import without_checks
from bsviz_kernels.tuning import HOPPER_GROUP_ROWS, Config, hopper_registers, padded_head_size

_KERNELS: dict[Pass, Any] = {"forward": attend, "query_grad": query_grad, "key_grad": key_grad}
_WIDEST_OUTPUT_BOX = 128
_Descriptor = without_checks(TensorDescriptor)


def kernel(name: Pass, config: Config) -> Any:
    if config.fused:
        return fused_grad
    return wide_key_grad if config.shares_rows else _KERNELS[name]


@cache
def _layout(swizzle_bytes: int, element_bits: int, rank: int) -> Any:
    return gl.NVMMASharedLayout(swizzle_bytes, element_bits, rank)


def operand(config: Config, role: Role, head_size: int) -> Converter:
    width = padded_head_size(head_size)
    # Shared memory has room to stage only half of a wider output.
    width = min(width, _WIDEST_OUTPUT_BOX) if role == "output" else width
    box = [1, 1, config.tile_n if role == "visited" else HOPPER_GROUP_ROWS, width]
    layout = _layout(128, 16, 4)
    return lambda tensor, shape, strides: _Descriptor(tensor, shape, strides, box, layout)


def visited_statistics(tensor: Tensor, config: Config) -> Any:
    return _Descriptor(
        tensor, tensor.shape, tensor.stride(), [1, 1, config.tile_n], _layout(0, 32, 3)
    )


def settings(
    name: Pass, config: Config, head_size: int, value_size: int
) -> tuple[tuple[Any, ...], dict[str, int]]:
    at_launch, for_consumers = hopper_registers(config)
    constants = config.tile_m, config.stages, for_consumers
    return constants, {"num_warps": config.warps, "maxnreg": at_launch}
