"""Reads and writes tiles of [batch, heads, tokens, head size] tensors inside a portable kernel.

A tensor arrives as a TMA descriptor, or as (pointer, batch stride, head stride, token stride) with
strides in bytes. In both forms, elements past the end are read as 0 and are not written.
A *place* is (batch, head, first token, seq_len). With PACKED above 1, a tile holds the same ROWS
tokens of that many heads, one head after another.
"""

import triton
import triton.language as tl

from bsviz_kernels import schedule

LARGEST_TILE = tl.constexpr(schedule.LARGEST_TILE)


@triton.jit
def packed_rows(ROWS: tl.constexpr, PACKED: tl.constexpr) -> tuple:
    """Returns the head and the token of each row of a tile, both counted from the tile's first."""
    row = tl.arange(0, PACKED * ROWS)
    return row // ROWS, row % ROWS


@triton.jit
def apply_mask(
    scores: tl.tensor, masks: tl.tensor, mask_id: tl.tensor, PACKED: tl.constexpr = 1
) -> tl.tensor:
    """Returns `scores`, [PACKED × TILE_M, TILE_N], with -inf for the pairs that are not allowed."""
    TILE_M: tl.constexpr = scores.shape[0] // PACKED
    TILE_N: tl.constexpr = scores.shape[1]
    WORDS: tl.constexpr = (TILE_N + 31) // 32
    words = (
        masks + mask_id.to(tl.int64) * (WORDS * TILE_M) + packed_rows(TILE_M, PACKED)[1][:, None]
    )
    column = tl.arange(0, TILE_N)[None, :]
    word = tl.broadcast_to(tl.load(words), scores.shape)
    for nth in tl.static_range(1, WORDS):
        word = tl.where(column // 32 == nth, tl.load(words + nth * TILE_M), word)
    return tl.where(word & (1 << column % 32) != 0, scores, -float("inf"))


@triton.jit
def _pointers(
    tensor: tl.tuple,
    place: tl.tuple,
    ROWS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_HEAD_SIZE: tl.constexpr,
    PACKED: tl.constexpr,
) -> tuple:
    base, batch_bytes, head_bytes, token_bytes = tensor
    batch, head, first, seq_len = place
    ELEMENT_BYTES: tl.constexpr = base.dtype.element_ty.primitive_bitwidth // 8
    member, token = packed_rows(ROWS, PACKED)
    token, feature = first + token[:, None], tl.arange(0, PADDED_HEAD_SIZE)[None, :]
    if PACKED > 1:
        head += member[:, None]
    # Offsets have 64 bits, because those of long or strided inputs exceed 2^31.
    base += batch.to(tl.int64) * (batch_bytes // ELEMENT_BYTES)
    base += head.to(tl.int64) * (head_bytes // ELEMENT_BYTES)
    pointers = base + token.to(tl.int64) * (token_bytes // ELEMENT_BYTES) + feature
    return pointers, (token < seq_len) & (feature < HEAD_SIZE)


@triton.jit
def load_rows(
    tensor: tl.tuple,
    place: tl.tuple,
    ROWS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_HEAD_SIZE: tl.constexpr,
    IN_BOUNDS: tl.constexpr = False,
    PACKED: tl.constexpr = 1,
) -> tl.tensor:
    """Loads [PACKED × ROWS, PADDED_HEAD_SIZE] at `place`.

    IN_BOUNDS promises that no row lies past the end, as in a full tile. It skips the bounds checks.
    """
    if isinstance(tensor, tl.tensor_descriptor):
        rows = tensor.load([place[0], place[1], place[2], 0]).reshape(
            PACKED * ROWS, PADDED_HEAD_SIZE
        )
    else:
        pointers, inside = _pointers(tensor, place, ROWS, HEAD_SIZE, PADDED_HEAD_SIZE, PACKED)
        if IN_BOUNDS and HEAD_SIZE == PADDED_HEAD_SIZE:
            rows = tl.load(pointers)
        else:
            rows = tl.load(pointers, inside, other=0.0)
    return rows


@triton.jit
def store_rows(
    tensor: tl.tuple,
    place: tl.tuple,
    rows: tl.tensor,
    HEAD_SIZE: tl.constexpr,
    PACKED: tl.constexpr = 1,
) -> None:
    """Stores `rows`, [PACKED × ROWS, PADDED_HEAD_SIZE], at `place`, in the tensor's dtype."""
    ROWS: tl.constexpr = rows.shape[0] // PACKED
    PADDED_HEAD_SIZE: tl.constexpr = rows.shape[1]
    if isinstance(tensor, tl.tensor_descriptor):
        block = rows.to(tensor.dtype).reshape(1, PACKED, ROWS, PADDED_HEAD_SIZE)
        tensor.store([place[0], place[1], place[2], 0], block)
    else:
        pointers, inside = _pointers(tensor, place, ROWS, HEAD_SIZE, PADDED_HEAD_SIZE, PACKED)
        tl.store(pointers, rows.to(pointers.dtype.element_ty), inside)


@triton.jit
def token_offsets(
    place: tl.tuple, heads: tl.tensor, ROWS: tl.constexpr, PACKED: tl.constexpr = 1
) -> tl.tensor:
    """Returns each row's offset into a [batch, heads, padded tokens] tensor, such as the lse."""
    batch, head, first, seq_len = place
    padded_length = tl.cdiv(seq_len, LARGEST_TILE) * LARGEST_TILE
    member, token = packed_rows(ROWS, PACKED)
    if PACKED > 1:
        head += member
    return (batch * heads + head).to(tl.int64) * padded_length + first + token


@triton.jit
def store_slot(scratch: tl.tensor, slot: tl.tensor, rows: tl.tensor) -> None:
    """Writes one [TILE_M, PADDED_HEAD_SIZE] slot of float32 scratch memory."""
    TILE_M: tl.constexpr = rows.shape[0]
    PADDED_HEAD_SIZE: tl.constexpr = rows.shape[1]
    offsets = (
        tl.arange(0, TILE_M)[:, None] * PADDED_HEAD_SIZE + tl.arange(0, PADDED_HEAD_SIZE)[None, :]
    )
    tl.store(scratch + slot.to(tl.int64) * (TILE_M * PADDED_HEAD_SIZE) + offsets, rows)
