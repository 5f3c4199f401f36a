"""Merges the partial results of a row that was split into several tasks."""

import triton
import triton.language as tl

from bsviz_kernels.portable.access import store_rows, token_offsets
from bsviz_kernels.scores import INITIAL_MAX, normaliser, saved_lse, with_sink
from bsviz_kernels.tables import (
    MERGE_BATCH,
    MERGE_END_SLOT,
    MERGE_FIELDS,
    MERGE_FIRST_SLOT,
    MERGE_HEAD,
    MERGE_ROW,
)


@triton.jit(do_not_specialize=["seq_len", "heads"])
def merge_slots(
    results: tl.tuple,
    lse: tl.tensor,
    slot_results: tl.tensor,
    slot_lse: tl.tensor,
    sinks: tl.tensor,
    merges: tl.tensor,
    seq_len: tl.int32,
    heads: tl.int32,
    TILE_M: tl.constexpr,
    PACKED: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_HEAD_SIZE: tl.constexpr,
) -> None:
    """Adds up gradients (`lse` is None), or averages outputs by their softmax denominators.

    A slot has PACKED × TILE_M rows, each with one lse and PADDED_HEAD_SIZE results.
    A program takes only ROWS of those rows, and loads SLOTS slots at once. There is so little
    arithmetic that the time depends on how many loads have to wait for one another.
    """
    merge = merges + MERGE_FIELDS * tl.program_id(0)
    first_row = tl.program_id(1) * ROWS
    batch = tl.load(merge + MERGE_BATCH)
    head = tl.load(merge + MERGE_HEAD) * PACKED + first_row // TILE_M
    place = (batch, head, tl.load(merge + MERGE_ROW) * TILE_M + first_row % TILE_M, seq_len)
    end_slot = tl.load(merge + MERGE_END_SLOT)

    row_max = tl.full([ROWS], INITIAL_MAX, tl.float32)
    denominator = tl.zeros([ROWS], tl.float32)
    total = tl.zeros([ROWS, PADDED_HEAD_SIZE], tl.float32)
    for first_slot in range(tl.load(merge + MERGE_FIRST_SLOT), end_slot, SLOTS):
        slot = first_slot + tl.arange(0, SLOTS)[:, None]
        rows = slot.to(tl.int64) * (PACKED * TILE_M) + first_row + tl.arange(0, ROWS)[None, :]
        features = (
            rows[:, :, None] * PADDED_HEAD_SIZE + tl.arange(0, PADDED_HEAD_SIZE)[None, None, :]
        )
        parts = tl.load(slot_results + features, (slot < end_slot)[:, :, None], other=0.0)
        if lse is not None:
            part_lse = tl.load(slot_lse + rows, slot < end_slot, other=-float("inf"))
            new_max = tl.maximum(row_max, tl.max(part_lse, 0))
            weights, rescale = tl.exp2(part_lse - new_max[None, :]), tl.exp2(row_max - new_max)
            row_max = new_max
            denominator = denominator * rescale + tl.sum(weights, 0)
            total *= rescale[:, None]
            parts *= weights[:, :, None]
        total += tl.sum(parts, 0)

    if lse is not None:
        factor, row_lse = normaliser(row_max, denominator, False)
        if sinks is not None:
            factor, row_lse = with_sink(factor, row_lse, tl.load(sinks + batch * heads + head))
        total *= factor[:, None]
        tl.store(lse + token_offsets(place, heads, ROWS), saved_lse(row_lse))
    store_rows(results, place, total, HEAD_SIZE)
