"""Block-sparse flash attention, forward only, written to be read.

The pattern arrives as block lists. Query block `row` attends the key blocks
`columns[row_starts[row] : row_starts[row + 1]]`. Each of these visits has a mask id, which is -1 for
a full block and an index into `masks` for a partial one.
"""

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from bsviz_kernels.tiles import Tiles, unpack


@triton.jit
def attend(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Out: tl.tensor,
    row_starts: tl.tensor,
    columns: tl.tensor,
    mask_ids: tl.tensor,
    masks: tl.tensor,
    head_stride: tl.int64,
    scale: tl.float32,
    BLOCK: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> None:
    # Load this program's block of queries.
    row, head = tl.program_id(0), tl.program_id(1)
    i, d = tl.arange(0, BLOCK), tl.arange(0, HEAD_SIZE)
    offsets = head * head_stride + i[:, None] * HEAD_SIZE + d
    q = tl.load(Q + row * BLOCK * HEAD_SIZE + offsets)
    m = tl.full([BLOCK], -float("inf"), tl.float32)
    l = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
    first = tl.load(row_starts + row)
    end = tl.load(row_starts + row + 1)
    for visit in range(first, end):
        # Load the next active block of keys and values.
        column = tl.load(columns + visit)
        k = tl.load(K + column * BLOCK * HEAD_SIZE + offsets)
        v = tl.load(V + column * BLOCK * HEAD_SIZE + offsets)
        # Score every pair of the tile.
        s = tl.dot(q, k.T, input_precision="ieee") * scale
        # Hide the pairs that the pattern does not allow.
        mask_id = tl.load(mask_ids + visit)
        if mask_id >= 0:
            pairs = (mask_id * BLOCK + i[:, None]) * BLOCK + i
            s = tl.where(tl.load(masks + pairs), s, -float("inf"))
        # Update the maximum. While it is -inf, subtract 0 instead.
        m_new = tl.maximum(m, tl.max(s, 1))
        shift = tl.where(m_new == -float("inf"), 0.0, m_new)
        # Rescale the old sums to the new maximum.
        alpha = tl.exp(m - shift)
        l, acc, m = l * alpha, acc * alpha[:, None], m_new
        # Add this tile's weights and weighted values.
        p = tl.exp(s - shift[:, None])
        l += tl.sum(p, 1)
        acc += tl.dot(p.to(v.dtype), v, input_precision="ieee")
    # Divide once. A row with no allowed key gives 0.
    out = acc / tl.where(l == 0, 1.0, l)[:, None]
    tl.store(Out + row * BLOCK * HEAD_SIZE + offsets, out)


def prepare(q: Tensor, k: Tensor, v: Tensor, tiles: Tiles) -> Callable[[], Tensor]:
    """Returns the launch. q, k, v and its result are [heads, tokens, head size]. The side of the
    square `tiles` is a power of two. On a GPU, it and the head size must be at least 16."""
    (heads, tokens, head_size), block, rows = q.shape, tiles.height, tiles.row_count
    # Padding with zeros saves the kernel every bounds check. The masks hide the added keys.
    size = triton.next_power_of_2(head_size)
    padding = (0, size - head_size, 0, rows * block - tokens)
    q, k, v = (torch.nn.functional.pad(each, padding).contiguous() for each in (q, k, v))
    row_starts = np.searchsorted(tiles.rows, np.arange(rows + 1)).astype(np.int32)
    lists = row_starts, tiles.columns, tiles.mask_ids, unpack(tiles.masks, block)
    on_device = [torch.tensor(each, device=q.device) for each in lists]

    def launch() -> Tensor:
        out = torch.empty_like(q)
        attend[rows, heads](q, k, v, out, *on_device, q.stride(0), head_size**-0.5, block, size)
        return out[:, :tokens, :head_size]

    return launch


def attention(q: Tensor, k: Tensor, v: Tensor, tiles: Tiles) -> Tensor:
    return prepare(q, k, v, tiles)()
