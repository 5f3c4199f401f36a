"""The forward pass over lists. With few queries, several programs share each list's keys."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from bsviz_kernels.lists.access import gather_rows, row_index, scatter_rows
from bsviz_kernels.lists.geometry import (
    ListTables,
    Visits,
    allowed_pairs,
    find_visits,
    key_place,
    locate,
    own_place,
    read_nth,
    wanted_keys,
)
from bsviz_kernels.options import Options
from bsviz_kernels.scores import (
    INITIAL_MAX,
    capped,
    normaliser,
    saved_lse,
    softmax_step,
    with_sink,
)

# Triton would otherwise compile again whenever one of these becomes 1 or a multiple of 16.
CHANGING_ARGUMENTS = [
    *("query_starts", "spans", "query_start", "query_len", "key_len", "heads", "group_size"),
    *("tile_count", "list_count", "pattern_len", "splits", "row_count"),
]


@triton.jit
def _split_start(visits: Visits, split: tl.tensor, splits: tl.tensor) -> tl.tensor:
    """The first visit of a split. A masked tile counts twice, since its keys wait for its mask."""
    cost = (2 * visits.count - visits.full_count) * split // splits
    return tl.minimum(cost, (cost + visits.full_count) // 2)


@triton.jit(do_not_specialize=CHANGING_ARGUMENTS)
def attend_lists(
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    outputs: tl.tuple,
    lse: tl.tensor,
    split_outputs: tl.tensor,
    splits: tl.int32,
    row_count: tl.int32,
    tables: ListTables,
    query_starts: tl.tensor,
    spans: tl.tensor,
    query_start: tl.int32,
    query_len: tl.int32,
    key_len: tl.int32,
    heads: tl.int32,
    group_size: tl.int32,
    tile_count: tl.int32,
    list_count: tl.int32,
    pattern_len: tl.int32,
    call_options: Options,
    TILING: tl.constexpr,
) -> None:
    """Writes the outputs and the lse, or with several splits, each split's part of them.

    `split_outputs` is float32 [rows, splits, padded value size], followed by the lse of each part.
    There are `row_count` rows: batch × heads × queries.
    """
    TILE_M: tl.constexpr = TILING.tile_m
    TILE_N: tl.constexpr = TILING.tile_n
    PADDED_VALUE_SIZE: tl.constexpr = TILING.padded_value_size
    sizes = (query_len, key_len, heads, group_size, tile_count, list_count, pattern_len)
    split = tl.program_id(0) % splits
    rows, span = locate(
        tl.program_id(0) // splits, tables, (query_starts, spans, query_start), sizes, TILING
    )
    own = own_place(rows)
    query = gather_rows(queries, own, rows.active, TILING.head_size, TILING.padded_head_size)
    if TILING.overlaps_launches:
        # The merge may start now, and this kernel may have started before the lists were written.
        gdc_launch_dependents()
        gdc_wait()
    visits = find_visits(tables, rows, span, pattern_len, TILING)
    first, end = _split_start(visits, split, splits), _split_start(visits, split + 1, splits)
    bounds = (first, tl.minimum(tl.maximum(visits.full_count, first), end), end)

    row_max = tl.full([TILE_M], INITIAL_MAX, tl.float32)
    denominator = tl.zeros([TILE_M], tl.float32)
    numerator = tl.zeros([TILE_M, PADDED_VALUE_SIZE], tl.float32)
    next_column, next_mask_id = read_nth(tables, visits, first)
    # The loop is compiled twice: for the full tiles, then for those with a mask.
    for MASKED in tl.static_range(2):
        for nth in range(bounds[MASKED], bounds[MASKED + 1]):
            visit = (next_column, next_mask_id)
            # Reading one visit ahead lets the next tile's loads start during this tile's products.
            next_column, next_mask_id = read_nth(tables, visits, nth + 1)
            place = key_place(visit[0], rows, span, TILING)
            wanted = wanted_keys(tables, visit, rows, span, TILING) if MASKED else None

            key = gather_rows(keys, place, wanted, TILING.head_size, TILING.padded_head_size)
            scores = capped(tl.dot(query, key.T, input_precision="ieee"), call_options)
            if MASKED:
                allowed = allowed_pairs(tables, visit, rows, span, TILING)
                scores = tl.where(allowed, scores, -float("inf"))
            weights, row_max, denominator, rescale = softmax_step(
                scores, row_max, denominator, call_options.log2_scale
            )
            value = gather_rows(values, place, wanted, TILING.value_size, PADDED_VALUE_SIZE)
            numerator *= rescale[:, None]
            numerator = tl.dot(weights.to(value.dtype), value, numerator, input_precision="ieee")
            if call_options.pair_counter is not None:
                tl.atomic_add(call_options.pair_counter, TILE_M * TILE_N)

    denominator = tl.where(rows.active, denominator, 0.0)
    numerator = tl.where(rows.active[:, None], numerator, 0.0)
    factor, row_lse = normaliser(row_max, denominator, query.dtype == tl.float16)
    index = row_index(own, heads, query_len)
    if splits == 1:
        if call_options.sinks is not None:
            sink = tl.load(call_options.sinks + rows.sample * heads + rows.head, rows.exists, 0.0)
            factor, row_lse = with_sink(factor, row_lse, sink)
        output = numerator * factor[:, None]
        scatter_rows(outputs, own, output, rows.exists, TILING.value_size)
        tl.store(lse + index, saved_lse(row_lse), rows.exists)
    else:
        part = index * splits + split
        features = part[:, None] * PADDED_VALUE_SIZE + tl.arange(0, PADDED_VALUE_SIZE)[None, :]
        tl.store(split_outputs + features, numerator * factor[:, None], rows.exists[:, None])
        split_lse = split_outputs + row_count * splits * PADDED_VALUE_SIZE
        tl.store(split_lse + part, row_lse, rows.exists)


@triton.jit(do_not_specialize=["splits", "row_count", "query_len"])
def merge_splits(
    outputs: tl.tensor,
    lse: tl.tensor,
    split_outputs: tl.tensor,
    splits: tl.int32,
    row_count: tl.int32,
    sinks: tl.tensor,
    query_len: tl.int32,
    SPLITS_AT_ONCE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_VALUE_SIZE: tl.constexpr,
    STARTS_EARLY: tl.constexpr,
) -> None:
    """Averages the splits of one query by their softmax denominators. `outputs` is contiguous."""
    row, feature = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_VALUE_SIZE)
    row_max = tl.full([1], INITIAL_MAX, tl.float32)
    denominator = tl.zeros([1], tl.float32)
    total = tl.zeros([PADDED_VALUE_SIZE], tl.float32)
    split_lse = split_outputs + row_count * splits * PADDED_VALUE_SIZE
    if STARTS_EARLY:
        gdc_wait()
    for first in range(0, splits, SPLITS_AT_ONCE):
        split = first + tl.arange(0, SPLITS_AT_ONCE)
        part = row * splits + split
        part_lse = tl.load(split_lse + part, split < splits, other=-float("inf"))
        features = part[:, None] * PADDED_VALUE_SIZE + feature[None, :]
        parts = tl.load(split_outputs + features, (split < splits)[:, None], other=0.0)
        weights, row_max, denominator, rescale = softmax_step(
            part_lse[None, :], row_max, denominator, 1.0
        )
        total = total * rescale + tl.sum(parts * weights.reshape(SPLITS_AT_ONCE, 1), 0)
    factor, row_lse = normaliser(row_max, denominator, False)
    if sinks is not None:
        factor, row_lse = with_sink(factor, row_lse, tl.load(sinks + row // query_len))
    output = (total * factor).to(outputs.dtype.element_ty)
    tl.store(outputs + row * VALUE_SIZE + feature, output, feature < VALUE_SIZE)
    tl.store(lse + row + tl.arange(0, 1), saved_lse(row_lse))
