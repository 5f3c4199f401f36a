"""The float32 sums into which the fused backward pass adds dQ.

They are stored in *parts* of 64 queries × 64 features. A part's elements are in the order in which a
warp group's threads hold them, so each warp adds to 512 consecutive bytes with one instruction.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bsviz_kernels import schedule
from bsviz_kernels.operands import by_pointer
from bsviz_kernels.options import Options
from bsviz_kernels.portable.access import load_rows, store_rows, token_offsets
from bsviz_kernels.reused_kernel import ReusedKernel, option_types, stride_types
from bsviz_kernels.scores import grad_scale
from bsviz_kernels.tuning import HOPPER_GROUP_ROWS, padded_head_size

LARGEST_TILE = tl.constexpr(schedule.LARGEST_TILE)
SIDE = tl.constexpr(HOPPER_GROUP_ROWS)
PART_SIZE = tl.constexpr(HOPPER_GROUP_ROWS**2)
_ROWS_TO_CLEAR = 32


@triton.jit
def part_number(
    head: tl.tensor, tile: tl.tensor, seq_len: tl.tensor, TILE_N: tl.constexpr
) -> tl.tensor:
    """The first of the two parts of a tile of TILE_N queries. `head` counts over all samples."""
    tiles_per_head = (seq_len + LARGEST_TILE - 1) // LARGEST_TILE * (LARGEST_TILE // TILE_N)
    return 2 * (head * tiles_per_head + tile)


@triton.jit
def in_thread_order(part: tl.tensor) -> tl.tensor:
    """Flattens a product of [64, 64]. No data moves between threads."""
    # The axes are: warp, upper or lower rows, row, group of columns, thread of the row, column.
    return part.reshape([4, 2, 8, 8, 4, 2]).permute((3, 0, 2, 4, 1, 5)).reshape([PART_SIZE])


@triton.jit
def _in_rows(values: tl.tensor) -> tl.tensor:
    """The inverse of `in_thread_order`."""
    return values.reshape([8, 4, 8, 4, 2, 2]).permute((1, 4, 2, 0, 3, 5)).reshape([SIDE, SIDE])


@triton.jit
def _place(group: tl.tensor, seq_len: tl.tensor, heads: tl.tensor, ROWS: tl.constexpr) -> tuple:
    """The sample, head, first query and length for one group of ROWS queries of a padded head."""
    per_head = tl.cdiv(seq_len, LARGEST_TILE) * (LARGEST_TILE // ROWS)
    head = group // per_head
    return head // heads, head % heads, group % per_head * ROWS, seq_len


@triton.jit(do_not_specialize=["seq_len", "heads"])
def clear_sums(
    outputs: tl.tuple,
    output_grads: tl.tuple,
    deltas: tl.tensor,
    sums: tl.tensor,
    seq_len: tl.int32,
    heads: tl.int32,
    call_options: Options,
    ROWS: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """Sets the sums to 0, and writes each query's delta = dO · O."""
    place = _place(tl.program_id(0), seq_len, heads, ROWS)
    output = load_rows(outputs, place, ROWS, VALUE_SIZE, PADDED_SIZE)
    output_grad = load_rows(output_grads, place, ROWS, VALUE_SIZE, PADDED_SIZE)
    delta = tl.sum(output.to(tl.float32) * output_grad.to(tl.float32), 1)
    offsets = token_offsets(place, heads, ROWS)
    if call_options.lse_grad is not None:
        delta -= tl.load(call_options.lse_grad + offsets)
    tl.store(deltas + offsets, delta)
    tl.store(sums + offsets[:, None] * PADDED_SIZE + tl.arange(0, PADDED_SIZE)[None, :], 0.0)


@triton.jit(do_not_specialize=["seq_len", "heads"])
def write_query_grads(
    query_grads: tl.tuple,
    sums: tl.tensor,
    seq_len: tl.int32,
    heads: tl.int32,
    call_options: Options,
    HEAD_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    # The sums are read in reverse order, because the newest are still in the L2 cache.
    block = tl.num_programs(0) - 1 - tl.program_id(0)
    batch, head, first, _ = _place(block, seq_len, heads, SIDE)
    for nth in tl.static_range(PADDED_SIZE // SIDE):
        part = block.to(tl.int64) * (PADDED_SIZE // SIDE) + nth
        values = tl.load(sums + part * PART_SIZE + tl.arange(0, PART_SIZE))
        rows = _in_rows((values * grad_scale(call_options)).to(query_grads[0].dtype.element_ty))
        features = (query_grads[0] + nth * SIDE, query_grads[1], query_grads[2], query_grads[3])
        store_rows(features, (batch, head, first, seq_len), rows, HEAD_SIZE - nth * SIDE)


_clear_sums, _write_query_grads = ReusedKernel(clear_sums), ReusedKernel(write_query_grads)


def _variant(options: Options, *tensors: Tensor) -> tuple:
    like, strides = tensors[0], stride_types(*map(by_pointer, tensors))
    return like.device, like.dtype, like.shape[3], strides, option_types(options)


def begin(
    options: Options, output: Tensor, output_grad: Tensor, lse: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the deltas and the cleared sums. Both are padded to whole tiles, like `lse`."""
    _, heads, tokens, size = output.shape
    deltas, sums = torch.empty_like(lse), lse.new_empty(lse.numel() * padded_head_size(size))
    _clear_sums.launch(
        _variant(options, output, output_grad),
        (lse.numel() // _ROWS_TO_CLEAR, 1),
        *(by_pointer(output), by_pointer(output_grad), deltas, sums, tokens, heads, options),
        *(_ROWS_TO_CLEAR, size, padded_head_size(size)),
    )
    return deltas, sums


def finish(options: Options, sums: Tensor, query_grad: Tensor) -> None:
    """Scales the sums, and writes them to `query_grad`, [batch, heads, tokens, head size]."""
    _, heads, tokens, size = query_grad.shape
    _write_query_grads.launch(
        _variant(options, query_grad),
        (len(sums) // (HOPPER_GROUP_ROWS * padded_head_size(size)), 1),
        *(by_pointer(query_grad), sums, tokens, heads, options, size, padded_head_size(size)),
    )
