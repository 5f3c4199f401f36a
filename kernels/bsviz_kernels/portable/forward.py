"""The forward pass: each program runs an online softmax along one task's tiles."""

import triton
import triton.language as tl

from bsviz_kernels.options import Options
from bsviz_kernels.portable.access import (
    apply_mask,
    load_rows,
    packed_rows,
    store_rows,
    store_slot,
    token_offsets,
)
from bsviz_kernels.scores import (
    INITIAL_MAX,
    capped,
    normaliser,
    saved_lse,
    softmax_step,
    with_sink,
)
from bsviz_kernels.tables import read_task, read_visit
from bsviz_kernels.time_stamps import stamp_end, stamp_start


@triton.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def attend(
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    outputs: tl.tuple,
    lse: tl.tensor,
    slot_outputs: tl.tensor,
    slot_lse: tl.tensor,
    tasks: tl.tensor,
    visits: tl.tensor,
    masks: tl.tensor,
    seq_len: tl.int32,
    heads: tl.int32,
    group_size: tl.int32,
    call_options: Options,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_HEAD_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_VALUE_SIZE: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """Writes the outputs, and each row's log-sum-exp (EMPTY_LSE for an empty row).

    Exponentials and logarithms are in base 2, which the hardware computes directly.
    """
    if call_options.time_stamps is not None:
        stamp_start(call_options.time_stamps, tl.program_id(0))
    task = read_task(tasks, tl.program_id(0))
    ROWS: tl.constexpr = PACKED * TILE_M
    own_place = (task.batch, task.head * PACKED, task.row * TILE_M, seq_len)
    query = load_rows(queries, own_place, TILE_M, HEAD_SIZE, PADDED_HEAD_SIZE, PACKED=PACKED)
    key_head = task.head * PACKED // group_size

    row_max = tl.full([ROWS], INITIAL_MAX, tl.float32)
    denominator = tl.zeros([ROWS], tl.float32)
    numerator = tl.zeros([ROWS, PADDED_VALUE_SIZE], tl.float32)
    next_column, next_mask_id = read_visit(visits, task.visit_bounds[0])
    # The loop is compiled twice: for the full tiles, then for those with a mask.
    for MASKED in tl.static_range(2):
        for visit in range(task.visit_bounds[MASKED], task.visit_bounds[MASKED + 1]):
            visited_place = (task.batch, key_head, next_column * TILE_N, seq_len)
            mask_id = next_mask_id
            # Reading one visit ahead lets the next tile's loads start during this tile's products.
            next_column, next_mask_id = read_visit(visits, visit + 1)

            key = load_rows(keys, visited_place, TILE_N, HEAD_SIZE, PADDED_HEAD_SIZE, not MASKED)
            scores = capped(tl.dot(query, key.T, input_precision="ieee"), call_options)
            if MASKED:
                scores = apply_mask(scores, masks, mask_id, PACKED)

            weights, row_max, denominator, rescale = softmax_step(
                scores, row_max, denominator, call_options.log2_scale
            )
            value = load_rows(
                values, visited_place, TILE_N, VALUE_SIZE, PADDED_VALUE_SIZE, not MASKED
            )
            numerator *= rescale[:, None]
            numerator = tl.dot(weights.to(value.dtype), value, numerator, input_precision="ieee")
            if call_options.pair_counter is not None:
                tl.atomic_add(call_options.pair_counter, ROWS * TILE_N)

    factor, row_lse = normaliser(row_max, denominator, query.dtype == tl.float16)
    if task.slot < 0:
        if call_options.sinks is not None:
            head = task.head * PACKED + packed_rows(TILE_M, PACKED)[0]
            sink = tl.load(call_options.sinks + task.batch * heads + head)
            factor, row_lse = with_sink(factor, row_lse, sink)
        store_rows(outputs, own_place, numerator * factor[:, None], VALUE_SIZE, PACKED)
        tl.store(lse + token_offsets(own_place, heads, TILE_M, PACKED), saved_lse(row_lse))
    else:
        store_slot(slot_outputs, task.slot, numerator * factor[:, None])
        tl.store(slot_lse + task.slot * ROWS + tl.arange(0, ROWS), row_lse)
    if call_options.time_stamps is not None:
        stamp_end(call_options.time_stamps, tl.program_id(0))
