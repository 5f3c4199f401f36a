"""The backward pass over lists. Only one program writes each gradient, so it is repeatable.

dQ follows the same lists as the forward pass. dK and dV follow the transposed lists of `columns`.
"""

import triton
import triton.language as tl

from bsviz_kernels.lists.access import gather_rows, row_index, scatter_rows
from bsviz_kernels.lists.forward import CHANGING_ARGUMENTS
from bsviz_kernels.lists.geometry import (
    ListTables,
    Span,
    allowed_pairs,
    find_visits,
    key_place,
    key_range,
    locate,
    mask_word,
    own_place,
    read_nth,
    read_span,
    wanted_keys,
)
from bsviz_kernels.options import Options
from bsviz_kernels.portable.access import store_slot
from bsviz_kernels.scores import EMPTY_LSE, capped, grad_scale, through_cap
from bsviz_kernels.tables import (
    COLUMN_BITS,
    MEMBER_SHIFT,
    MERGE_BATCH,
    MERGE_END_SLOT,
    MERGE_FIELDS,
    MERGE_FIRST_SLOT,
    MERGE_HEAD,
    MERGE_ROW,
    VISIT_FIELDS,
    VISIT_MASK_ID,
    VISIT_TARGET,
    read_task,
)


@triton.jit(do_not_specialize=CHANGING_ARGUMENTS)
def query_grad_lists(
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    outputs: tl.tuple,
    output_grads: tl.tuple,
    query_grads: tl.tuple,
    lse: tl.tensor,
    deltas: tl.tensor,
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
    """Writes dQ, and each query's delta = dO · O − the gradient of its lse."""
    HEAD_SIZE: tl.constexpr = TILING.head_size
    PADDED_HEAD_SIZE: tl.constexpr = TILING.padded_head_size
    VALUE_SIZE: tl.constexpr = TILING.value_size
    PADDED_VALUE_SIZE: tl.constexpr = TILING.padded_value_size
    sizes = (query_len, key_len, heads, group_size, tile_count, list_count, pattern_len)
    rows, span = locate(tl.program_id(0), tables, (query_starts, spans, query_start), sizes, TILING)
    own = own_place(rows)
    query = gather_rows(queries, own, rows.active, HEAD_SIZE, PADDED_HEAD_SIZE)
    output = gather_rows(outputs, own, rows.active, VALUE_SIZE, PADDED_VALUE_SIZE)
    output_grad = gather_rows(output_grads, own, rows.active, VALUE_SIZE, PADDED_VALUE_SIZE)
    index = row_index(own, heads, query_len)
    row_lse = tl.load(lse + index, rows.active, other=EMPTY_LSE)
    delta = tl.sum(output.to(tl.float32) * output_grad.to(tl.float32), 1)
    if call_options.lse_grad is not None:
        delta -= tl.load(call_options.lse_grad + index, rows.exists, other=0.0)
    tl.store(deltas + index, delta, rows.exists)

    visits = find_visits(tables, rows, span, pattern_len, TILING)
    bounds = (visits.count * 0, visits.full_count, visits.count)
    grad = tl.zeros(query.shape, tl.float32)
    next_column, next_mask_id = read_nth(tables, visits, bounds[0])
    for MASKED in tl.static_range(2):
        for nth in range(bounds[MASKED], bounds[MASKED + 1]):
            visit = (next_column, next_mask_id)
            next_column, next_mask_id = read_nth(tables, visits, nth + 1)
            place = key_place(visit[0], rows, span, TILING)
            wanted = wanted_keys(tables, visit, rows, span, TILING) if MASKED else None
            key = gather_rows(keys, place, wanted, HEAD_SIZE, PADDED_HEAD_SIZE)
            value = gather_rows(values, place, wanted, VALUE_SIZE, PADDED_VALUE_SIZE)

            scores = capped(tl.dot(query, key.T, input_precision="ieee"), call_options)
            weight_grads = tl.dot(output_grad, value.T, input_precision="ieee")
            exponents = scores * call_options.log2_scale - row_lse[:, None]
            if MASKED:
                allowed = allowed_pairs(tables, visit, rows, span, TILING)
                exponents = tl.where(allowed, exponents, -float("inf"))
            score_grads = tl.exp2(exponents) * (weight_grads - delta[:, None])
            score_grads = through_cap(score_grads, scores, call_options)
            grad = tl.dot(score_grads.to(key.dtype), key, grad, input_precision="ieee")

    grad = tl.where(rows.active[:, None], grad * grad_scale(call_options), 0.0)
    scatter_rows(query_grads, own, grad, rows.exists, HEAD_SIZE)


@triton.jit
def _read_step(
    visits: tl.tensor, bounds: tl.tuple, first_row: tl.tensor, TILING: tl.constexpr
) -> tuple:
    """Returns a step's rows and the two fields of their visits, which are -1 after the task's end.

    If all the rows are consecutive queries of one head, each result is one number, for the first.
    """
    row = first_row
    if TILING.list_tokens % TILING.tile_m != 0:
        row = first_row + tl.arange(0, TILING.tile_m)
    visit = bounds[0] + row // (TILING.heads_per_list * TILING.list_tokens)
    entry, inside = visits + VISIT_FIELDS * visit, visit < bounds[2]
    return (
        row,
        tl.load(entry + VISIT_TARGET, inside, -1),
        tl.load(entry + VISIT_MASK_ID, inside, -1),
    )


@triton.jit
def _queries_of_step(
    step: tl.tuple, span: Span, query_len: tl.tensor, IS_PATTERN: tl.constexpr, TILING: tl.constexpr
) -> tuple:
    """Returns the step's head within its key head, its first token, the offsets from that token,
    and which rows are active.
    """
    row, target, list_head = step
    nth_list = target
    if IS_PATTERN:
        nth_list, list_head = target & COLUMN_BITS, target >> MEMBER_SHIFT
    head = list_head * TILING.heads_per_list + row // TILING.list_tokens % TILING.heads_per_list
    first = nth_list * TILING.list_tokens + row % TILING.list_tokens
    offsets = tl.arange(0, TILING.tile_m) * (1 if TILING.list_tokens % TILING.tile_m == 0 else 0)
    active = target >= 0
    if IS_PATTERN:
        active &= first + offsets < span.query_limit
        first -= span.first_position
        active &= first + offsets >= 0
    return head, first, offsets, active & (first + offsets < query_len)


@triton.jit
def _allowed_by_key(
    masks: tl.tensor,
    mask_id: tl.tensor,
    position: tl.tensor,
    active: tl.tensor,
    first_key: tl.tensor,
    TILING: tl.constexpr,
) -> tl.tensor:
    """[tile_n, tile_m]: the allowed pairs of a tile's keys with the queries at these positions."""
    key = tl.arange(0, TILING.tile_n)[:, None]
    if masks is not None:
        bits = tl.zeros_like(key + position[None, :])
        for nth in tl.static_range((TILING.tile_n + 31) // 32):
            word = tl.where(active, mask_word(masks, mask_id, position, nth, TILING), 0)
            bits = tl.where(key // 32 == nth, word[None, :], bits)
        allowed = bits & (1 << key % 32) != 0
    elif TILING.causal:
        allowed = key < tl.where(active, position + 1 - first_key, 0)[None, :]
    else:
        allowed = active[None, :]
    return allowed


@triton.jit(do_not_specialize=CHANGING_ARGUMENTS)
def key_grad_lists(
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    output_grads: tl.tuple,
    key_grads: tl.tuple,
    value_grads: tl.tuple,
    lse: tl.tensor,
    deltas: tl.tensor,
    slot_key_grads: tl.tensor,
    slot_value_grads: tl.tensor,
    tasks: tl.tensor,
    visits: tl.tensor,
    masks: tl.tensor,
    query_starts: tl.tensor,
    spans: tl.tensor,
    query_start: tl.int32,
    query_len: tl.int32,
    key_len: tl.int32,
    heads: tl.int32,
    group_size: tl.int32,
    pattern_len: tl.int32,
    call_options: Options,
    TILING: tl.constexpr,
) -> None:
    """Writes dK and dV for one tile of keys. Keys are rows here, and queries are columns.

    A visit names a list, as `entries` describes. The queries of all the task's lists
    are taken as one sequence, and each step gathers `tile_m` of them. So no step is partly empty,
    even if every token has a list of its own.
    """
    TILE_M: tl.constexpr = TILING.tile_m
    TILE_N: tl.constexpr = TILING.tile_n
    LIST_TOKENS: tl.constexpr = TILING.list_tokens
    HEAD_SIZE: tl.constexpr = TILING.head_size
    PADDED_HEAD_SIZE: tl.constexpr = TILING.padded_head_size
    VALUE_SIZE: tl.constexpr = TILING.value_size
    PADDED_VALUE_SIZE: tl.constexpr = TILING.padded_value_size
    task = read_task(tasks, tl.program_id(0))
    span = read_span((query_starts, spans, query_start), task.batch, key_len, pattern_len)
    first_key, end_key = key_range(task.row, span, TILING)
    key_in_tile = tl.arange(0, TILE_N)
    own = (task.batch, task.head, span.first_key + first_key, key_in_tile)
    real_keys = key_in_tile < end_key - first_key
    row_count = (task.visit_bounds[2] - task.visit_bounds[0]) * (
        TILING.heads_per_list * LIST_TOKENS
    )
    key = gather_rows(keys, own, real_keys & (row_count > 0), HEAD_SIZE, PADDED_HEAD_SIZE)
    value = gather_rows(values, own, real_keys & (row_count > 0), VALUE_SIZE, PADDED_VALUE_SIZE)

    dk = tl.zeros([TILE_N, PADDED_HEAD_SIZE], tl.float32)
    dv = tl.zeros([TILE_N, PADDED_VALUE_SIZE], tl.float32)
    # Only the steps that lie wholly in full tiles go without a mask.
    full_rows = (task.visit_bounds[1] - task.visit_bounds[0]) * (
        TILING.heads_per_list * LIST_TOKENS
    )
    bounds = (row_count * 0, full_rows // TILE_M * TILE_M, row_count)
    next_row, next_target, next_detail = _read_step(visits, task.visit_bounds, bounds[0], TILING)
    for MASKED in tl.static_range(0 if masks is not None else 1, 2):
        for first_row in range(bounds[MASKED], bounds[MASKED + 1], TILE_M):
            step = (next_row, next_target, next_detail)
            next_row, next_target, next_detail = _read_step(
                visits, task.visit_bounds, first_row + TILE_M, TILING
            )
            member, first, offsets, active = _queries_of_step(
                step, span, query_len, masks is not None, TILING
            )
            place = (task.batch, task.head * group_size + member, first, offsets)
            query = gather_rows(queries, place, active, HEAD_SIZE, PADDED_HEAD_SIZE)
            output_grad = gather_rows(output_grads, place, active, VALUE_SIZE, PADDED_VALUE_SIZE)
            index = row_index(place, heads, query_len)
            row_lse = tl.load(lse + index, active, other=0.0)
            delta = tl.load(deltas + index, active, other=0.0)

            scores = capped(tl.dot(key, query.T, input_precision="ieee"), call_options)
            weight_grads = tl.dot(value, output_grad.T, input_precision="ieee")
            exponents = scores * call_options.log2_scale - row_lse[None, :]
            if MASKED:
                position = span.first_position + first + offsets
                allowed = _allowed_by_key(masks, step[2], position, active, first_key, TILING)
                exponents = tl.where(allowed, exponents, -float("inf"))
            weights = tl.exp2(exponents)
            dv = tl.dot(weights.to(query.dtype), output_grad, dv, input_precision="ieee")
            score_grads = through_cap(
                weights * (weight_grads - delta[None, :]), scores, call_options
            )
            if MASKED:
                # A key that no query is allowed may hold NaN.
                score_grads = tl.where(allowed, score_grads, 0.0)
            dk = tl.dot(score_grads.to(query.dtype), query, dk, input_precision="ieee")

    dk *= grad_scale(call_options)
    if task.slot < 0:
        scatter_rows(key_grads, own, dk, real_keys, HEAD_SIZE)
        scatter_rows(value_grads, own, dv, real_keys, VALUE_SIZE)
    else:
        store_slot(slot_key_grads, task.slot, dk)
        store_slot(slot_value_grads, task.slot, dv)


@triton.jit(do_not_specialize=["spans", "key_len"])
def merge_key_slots(
    grads: tl.tuple,
    slot_grads: tl.tensor,
    merges: tl.tensor,
    spans: tl.tensor,
    key_len: tl.int32,
    ROWS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Adds up the parts of a key tile's gradient. A program takes ROWS of the tile's keys."""
    merge = merges + MERGE_FIELDS * tl.program_id(0)
    sample, head = tl.load(merge + MERGE_BATCH), tl.load(merge + MERGE_HEAD)
    span = read_span((None, spans, key_len), sample, key_len, key_len)
    first_key, end_key = key_range(tl.load(merge + MERGE_ROW), span, TILING)
    key = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    features = key[:, None] * PADDED_SIZE + tl.arange(0, PADDED_SIZE)[None, :]
    total = tl.zeros([ROWS, PADDED_SIZE], tl.float32)
    for slot in range(tl.load(merge + MERGE_FIRST_SLOT), tl.load(merge + MERGE_END_SLOT)):
        total += tl.load(slot_grads + slot * (TILING.tile_n * PADDED_SIZE) + features)
    place = (sample, head, span.first_key + first_key, key)
    scatter_rows(grads, place, total, key < end_key - first_key, SIZE)
