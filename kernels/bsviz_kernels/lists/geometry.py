"""Inside a list kernel: which queries a program owns, which keys it visits, and which pairs count."""

from typing import NamedTuple

import triton
import triton.language as tl

from bsviz_kernels.lists import records
from bsviz_kernels.tables import VISIT_FIELDS, VISIT_MASK_ID, VISIT_TARGET

FARTHEST_START = tl.constexpr(records.FARTHEST_START)
NO_LIMIT = tl.constexpr(2**31 - 1)
SEARCH_WIDTH = tl.constexpr(128)


class ListTables(NamedTuple):
    """`PatternLists` describes the fields. Chosen blocks have no masks and no pattern ids, and in
    place of a mask id their visits have one bit for each merged list that names the block.
    """

    bounds: tl.tensor
    visits: tl.tensor
    masks: tl.tensor
    pattern_ids: tl.tensor


class Span(NamedTuple):
    """One sample's placement."""

    first_position: tl.tensor
    """The position of q's first token."""
    first_key: tl.tensor
    """The index in k of position 0."""
    key_count: tl.tensor
    query_limit: tl.tensor
    """Queries at this position or later attend nothing."""


class Rows(NamedTuple):
    """The queries of one program. The last four fields are [tile_m]."""

    sample: tl.tensor
    key_head: tl.tensor
    list_id: tl.tensor
    """An index into `bounds`."""
    first_token: tl.tensor
    """The token of the first row. It is negative if the tile starts before q does."""
    end_token: tl.tensor
    head: tl.tensor
    token: tl.tensor
    exists: tl.tensor
    """Whether the row is a query at all."""
    active: tl.tensor
    """Whether it is a query inside the pattern and the span."""


class Visits(NamedTuple):
    """Where a list's visits are. Those with no mask are numbered first."""

    first_full: tl.tensor
    full_count: tl.tensor
    first_masked: tl.tensor
    count: tl.tensor
    truncated: tl.tensor
    """1 if the span ends inside one of the pattern's full tiles, which then needs a mask too."""


@triton.jit
def clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high).to(tl.int32)


@triton.jit
def read_span(
    placement: tl.tuple, sample: tl.tensor, key_len: tl.tensor, pattern_len: tl.tensor
) -> Span:
    """The values on the device are clamped, because the host could not check them."""
    query_starts, spans, query_start = placement
    if query_starts is not None:
        query_start = clamp(tl.load(query_starts + sample), -FARTHEST_START, FARTHEST_START)
    start, end, query_limit = key_len * 0, key_len, pattern_len
    if spans is not None:
        start = clamp(tl.load(spans + 2 * sample), 0, key_len)
        end = clamp(tl.load(spans + 2 * sample + 1), start, key_len)
        query_limit = tl.minimum(pattern_len, end - start)
    return Span(query_start - start, start, end - start, query_limit)


@triton.jit
def locate(
    program: tl.tensor,
    tables: ListTables,
    placement: tl.tuple,
    sizes: tl.tuple,
    TILING: tl.constexpr,
) -> tuple:
    """Returns the `Rows` and the `Span` of a program, numbered by sample, head and tile."""
    query_len, key_len, heads, group_size, tile_count, list_count, pattern_len = sizes
    TOKENS: tl.constexpr = TILING.tokens
    PACKED: tl.constexpr = TILING.packed_heads
    # Late queries come first, because in causal attention their lists are the longest.
    tile = tile_count - 1 - program // TILING.head_packs % tile_count
    list_head_id = program // TILING.head_packs // tile_count
    list_heads = heads // TILING.heads_per_list
    sample, first_head = (
        list_head_id // list_heads,
        list_head_id % list_heads * TILING.heads_per_list,
    )
    span = read_span(placement, sample, key_len, pattern_len)

    if tables.masks is not None:
        # Tiles start at multiples of TOKENS in the pattern, wherever q starts.
        first_token = tile * TOKENS - (span.first_position & (TOKENS - 1))
        end_token = tl.minimum(first_token + TOKENS, query_len)
        list_id = clamp(
            (span.first_position + first_token) // TILING.list_tokens, 0, list_count - 1
        )
        if tables.pattern_ids is not None:
            list_id += tl.load(tables.pattern_ids + list_head_id) * list_count
    else:
        group = tile // TILING.tiles_per_group
        first_token = group * TILING.group_tokens + tile % TILING.tiles_per_group * TOKENS
        end_token = tl.minimum(first_token + TOKENS, (group + 1) * TILING.group_tokens)
        end_token = tl.minimum(end_token, query_len)
        list_id = list_head_id * list_count + group

    row = tl.arange(0, TILING.tile_m)
    token, member = first_token + row // PACKED, program % TILING.head_packs * PACKED + row % PACKED
    exists = (token >= 0) & (token < end_token) & (member < TILING.heads_per_list)
    active = exists
    if tables.masks is not None:
        position = span.first_position + token
        active = exists & (position >= 0) & (position < span.query_limit)
    key_head, head = first_head // group_size, first_head + member
    return Rows(
        sample, key_head, list_id, first_token, end_token, head, token, exists, active
    ), span


@triton.jit
def own_place(rows: Rows) -> tuple:
    """Where the program's queries are, in the form that `access` takes."""
    return rows.sample, rows.head, rows.first_token, rows.token - rows.first_token


@triton.jit
def key_place(column: tl.tensor, rows: Rows, span: Span, TILING: tl.constexpr) -> tuple:
    """Where a visit's keys are, in the form that `access` takes."""
    first = span.first_key + key_range(column, span, TILING)[0]
    return rows.sample, rows.key_head, first, tl.arange(0, TILING.tile_n)


@triton.jit
def _count_before(
    visits: tl.tensor, first: tl.tensor, end: tl.tensor, column: tl.tensor
) -> tl.tensor:
    """How many of these visits lie in a column before `column`."""
    count = first * 0
    for start in range(first, end, SEARCH_WIDTH):
        visit = start + tl.arange(0, SEARCH_WIDTH)
        found = tl.load(visits + VISIT_FIELDS * visit + VISIT_TARGET, visit < end, other=NO_LIMIT)
        count += tl.sum((found < column).to(tl.int32))
    return count


@triton.jit
def find_visits(
    tables: ListTables, rows: Rows, span: Span, pattern_len: tl.tensor, TILING: tl.constexpr
) -> Visits:
    bounds = tables.bounds + 3 * rows.list_id
    first, first_masked, end = tl.load(bounds), tl.load(bounds + 1), tl.load(bounds + 2)
    full_count, masked_count, truncated = first_masked - first, end - first_masked, first * 0
    if tables.masks is not None:
        # The pattern may reach past the sample's last key.
        reach = span.first_position + rows.end_token if TILING.causal else pattern_len
        if span.key_count < reach:
            complete_tiles, tiles_with_keys = (
                span.key_count // TILING.tile_n,
                tl.cdiv(span.key_count, TILING.tile_n),
            )
            full_count = _count_before(tables.visits, first, first_masked, complete_tiles)
            truncated = (
                _count_before(tables.visits, first, first_masked, tiles_with_keys) - full_count
            )
            masked_count = truncated + _count_before(
                tables.visits, first_masked, end, tiles_with_keys
            )
        first_token = tl.maximum(rows.first_token, 0)
        position = span.first_position + first_token
        has_query = (first_token < rows.end_token) & (position >= 0) & (position < span.query_limit)
        full_count = tl.where(has_query, full_count, 0)
        masked_count = tl.where(has_query, masked_count, 0)
    return Visits(first, full_count, first_masked, full_count + masked_count, truncated)


@triton.jit
def read_nth(tables: ListTables, visits: Visits, nth: tl.tensor) -> tuple:
    """Returns the column and the mask id of a list's nth visit."""
    stored_as_full = visits.full_count + visits.truncated
    visit = tl.where(
        nth < stored_as_full, visits.first_full + nth, visits.first_masked + nth - stored_as_full
    )
    entry, inside = tables.visits + VISIT_FIELDS * visit, nth < visits.count
    return tl.load(entry + VISIT_TARGET, inside, 0), tl.load(entry + VISIT_MASK_ID, inside, 0)


@triton.jit
def key_range(column: tl.tensor, span: Span, TILING: tl.constexpr) -> tuple:
    """Returns the position of a tile's first key, and the position after its last real key."""
    block_start = column // TILING.tiles_per_block * TILING.block_size
    first = block_start + column % TILING.tiles_per_block * TILING.tile_n
    end = tl.minimum(first + TILING.tile_n, block_start + TILING.block_size)
    return first, tl.minimum(end, span.key_count)


@triton.jit
def mask_word(
    masks: tl.tensor,
    mask_id: tl.tensor,
    position: tl.tensor,
    NTH: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    """The bits of keys 32 × NTH and on, for queries at these positions. A full tile has all set."""
    WORDS: tl.constexpr = (TILING.tile_n + 31) // 32
    word = (mask_id.to(tl.int64) * WORDS + NTH) * TILING.list_tokens
    # Positions can be negative in unused rows, and `&` keeps those inside the mask too.
    return tl.load(masks + word + (position & (TILING.list_tokens - 1)), mask_id >= 0, other=-1)


@triton.jit
def _highest_bit(bits: tl.tensor) -> tl.tensor:
    """The index of the highest set bit, read from the exponent of the number as a float."""
    # With no two neighbouring bits set, the conversion cannot round up to the next power of two.
    return ((bits & ~(bits >> 1)).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127


@triton.jit
def wanted_keys(
    tables: ListTables, visit: tl.tuple, rows: Rows, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """[tile_n]: the keys of a masked tile that a query needs. The others may hold NaN."""
    column, mask_id = visit
    first, end = key_range(column, span, TILING)
    key = tl.arange(0, TILING.tile_n)
    if tables.masks is not None:
        token = rows.first_token + tl.arange(0, TILING.tokens)
        position = span.first_position + token
        active = (token >= 0) & (token < rows.end_token) & (position < span.query_limit)
        bits = tl.zeros_like(key)
        for nth in tl.static_range((TILING.tile_n + 31) // 32):
            word = tl.where(active, mask_word(tables.masks, mask_id, position, nth, TILING), 0)
            bits = tl.where(key // 32 == nth, tl.reduce_or(word, 0), bits)
        wanted = (bits >> key % 32 & 1 != 0) & (key < end - first)
    else:
        if TILING.causal:
            end_token = rows.end_token
            if TILING.merged_lists > 1:
                group_start = rows.first_token - rows.first_token % TILING.group_tokens
                lists_until_last = _highest_bit(mask_id) + 1
                end_token = tl.minimum(
                    end_token, group_start + lists_until_last * TILING.list_tokens
                )
            end = tl.minimum(end, span.first_position + end_token)
        wanted = key < end - first
    return wanted


@triton.jit
def allowed_pairs(
    tables: ListTables, visit: tl.tuple, rows: Rows, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """[tile_m, tile_n]: the pairs of a masked tile that are allowed, for the rows that are active."""
    column, mask_id = visit
    first, end = key_range(column, span, TILING)
    key, position = tl.arange(0, TILING.tile_n)[None, :], span.first_position + rows.token
    if tables.masks is not None:
        bits = tl.zeros_like(position[:, None] + key)
        for nth in tl.static_range((TILING.tile_n + 31) // 32):
            word = mask_word(tables.masks, mask_id, position, nth, TILING)
            bits = tl.where(key // 32 == nth, word[:, None], bits)
        allowed = (bits & (1 << key % 32) != 0) & (key < end - first)
    else:
        row_end = tl.zeros_like(position) + end
        if TILING.causal:
            row_end = tl.minimum(row_end, position + 1)
        if TILING.merged_lists > 1:
            own_list = rows.token % TILING.group_tokens // TILING.list_tokens
            row_end = tl.where(mask_id >> own_list & 1 != 0, row_end, 0)
        allowed = key < (row_end - first)[:, None]
    return allowed
