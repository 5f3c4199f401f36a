"""Reads and writes rows that need not be neighbours, inside a list kernel.

A *place* is (sample, head, first token, offsets). The offsets are [rows], and are added to the first
token. The head and the first token are each one number, or [rows] too.
"""

import triton
import triton.language as tl


@triton.jit
def _pointers(tensor: tl.tuple, place: tl.tuple, PADDED_SIZE: tl.constexpr) -> tl.tensor:
    base, sample_bytes, head_bytes, token_bytes = tensor
    sample, head, first, offsets = place
    ELEMENT_BYTES: tl.constexpr = base.dtype.element_ty.primitive_bitwidth // 8
    # Offsets have 64 bits, because those of long or strided inputs exceed 2^31.
    base += sample.to(tl.int64) * (sample_bytes // ELEMENT_BYTES)
    base += head.to(tl.int64) * (head_bytes // ELEMENT_BYTES)
    base += first.to(tl.int64) * (token_bytes // ELEMENT_BYTES)
    # This product is the same in every step of a loop, so it is computed only once.
    base += offsets.to(tl.int64) * (token_bytes // ELEMENT_BYTES)
    return base[:, None] + tl.arange(0, PADDED_SIZE)[None, :]


@triton.jit
def gather_rows(
    tensor: tl.tuple,
    place: tl.tuple,
    wanted: tl.tensor,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> tl.tensor:
    """Loads [rows, PADDED_SIZE]. A row that is not `wanted` is 0, and None wants every row."""
    pointers = _pointers(tensor, place, PADDED_SIZE)
    real = tl.arange(0, PADDED_SIZE)[None, :] < SIZE
    if wanted is not None:
        rows = tl.load(pointers, wanted[:, None] & real, other=0.0)
    elif SIZE < PADDED_SIZE:
        rows = tl.load(pointers, real, other=0.0)
    else:
        rows = tl.load(pointers)
    return rows


@triton.jit
def scatter_rows(
    tensor: tl.tuple, place: tl.tuple, rows: tl.tensor, wanted: tl.tensor, SIZE: tl.constexpr
) -> None:
    """Stores the wanted ones of `rows`, [rows, padded size], in the tensor's dtype."""
    pointers = _pointers(tensor, place, rows.shape[1])
    real = tl.arange(0, rows.shape[1])[None, :] < SIZE
    tl.store(pointers, rows.to(pointers.dtype.element_ty), wanted[:, None] & real)


@triton.jit
def row_index(place: tl.tuple, heads: tl.tensor, query_len: tl.tensor) -> tl.tensor:
    """Returns [rows] offsets into a contiguous [batch, heads, queries] tensor, such as the lse."""
    sample, head, first, offsets = place
    return (sample * heads + head).to(tl.int64) * query_len + first + offsets
