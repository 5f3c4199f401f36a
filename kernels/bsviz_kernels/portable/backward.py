"""The backward pass, as one kernel along query rows for dQ and one along key rows for dK and dV.

Both recompute the attention weights from the saved log-sum-exp. Only one program writes each
gradient, so the pass needs no atomics and its results are bitwise repeatable.
"""

import triton
import triton.language as tl

from bsviz_kernels.options import Options
from bsviz_kernels.portable.access import (
    apply_mask,
    load_rows,
    store_rows,
    store_slot,
    token_offsets,
)
from bsviz_kernels.scores import capped, grad_scale, through_cap
from bsviz_kernels.tables import COLUMN_BITS, MEMBER_SHIFT, read_task, read_visit


@triton.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def query_grad(
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    outputs: tl.tuple,
    output_grads: tl.tuple,
    query_grads: tl.tuple,
    lse: tl.tensor,
    deltas: tl.tensor,
    slot_grads: tl.tensor,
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
    """Writes dQ. It also writes each query's delta = dO · O, which `key_grad` reads."""
    task = read_task(tasks, tl.program_id(0))
    ROWS: tl.constexpr = PACKED * TILE_M
    own_place = (task.batch, task.head * PACKED, task.row * TILE_M, seq_len)
    query = load_rows(queries, own_place, TILE_M, HEAD_SIZE, PADDED_HEAD_SIZE, PACKED=PACKED)
    output_grad = load_rows(
        output_grads, own_place, TILE_M, VALUE_SIZE, PADDED_VALUE_SIZE, PACKED=PACKED
    )
    output = load_rows(outputs, own_place, TILE_M, VALUE_SIZE, PADDED_VALUE_SIZE, PACKED=PACKED)
    offsets = token_offsets(own_place, heads, TILE_M, PACKED)
    row_lse = tl.load(lse + offsets)
    # The softmax gradient needs sum_j weight_j (dO · V_j). That equals dO · O, which needs no keys.
    delta = tl.sum(output.to(tl.float32) * output_grad.to(tl.float32), 1)
    if call_options.lse_grad is not None:
        delta -= tl.load(call_options.lse_grad + offsets)
    tl.store(deltas + offsets, delta)
    key_head = task.head * PACKED // group_size

    grad = tl.zeros([ROWS, PADDED_HEAD_SIZE], tl.float32)
    next_column, next_mask_id = read_visit(visits, task.visit_bounds[0])
    for MASKED in tl.static_range(2):
        for visit in range(task.visit_bounds[MASKED], task.visit_bounds[MASKED + 1]):
            visited_place = (task.batch, key_head, next_column * TILE_N, seq_len)
            mask_id = next_mask_id
            next_column, next_mask_id = read_visit(visits, visit + 1)
            key = load_rows(keys, visited_place, TILE_N, HEAD_SIZE, PADDED_HEAD_SIZE, not MASKED)
            value = load_rows(
                values, visited_place, TILE_N, VALUE_SIZE, PADDED_VALUE_SIZE, not MASKED
            )
            scores = capped(tl.dot(query, key.T, input_precision="ieee"), call_options)
            weight_grads = tl.dot(output_grad, value.T, input_precision="ieee")
            masked = apply_mask(scores, masks, mask_id, PACKED) if MASKED else scores
            weights = tl.exp2(masked * call_options.log2_scale - row_lse[:, None])
            score_grads = through_cap(
                weights * (weight_grads - delta[:, None]), scores, call_options
            )
            grad = tl.dot(score_grads.to(key.dtype), key, grad, input_precision="ieee")

    grad *= grad_scale(call_options)
    if task.slot < 0:
        store_rows(query_grads, own_place, grad, HEAD_SIZE, PACKED)
    else:
        store_slot(slot_grads, task.slot, grad)


@triton.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def key_grad(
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
) -> None:
    """Writes dK and dV. Tiles are transposed here: keys are rows, queries are columns."""
    task = read_task(tasks, tl.program_id(0))
    own_place = (task.batch, task.head, task.row * TILE_M, seq_len)
    key = load_rows(keys, own_place, TILE_M, HEAD_SIZE, PADDED_HEAD_SIZE)
    value = load_rows(values, own_place, TILE_M, VALUE_SIZE, PADDED_VALUE_SIZE)

    dk = tl.zeros([TILE_M, PADDED_HEAD_SIZE], tl.float32)
    dv = tl.zeros([TILE_M, PADDED_VALUE_SIZE], tl.float32)
    next_target, next_mask_id = read_visit(visits, task.visit_bounds[0])
    for MASKED in tl.static_range(2):
        for visit in range(task.visit_bounds[MASKED], task.visit_bounds[MASKED + 1]):
            member, column = next_target >> MEMBER_SHIFT, next_target & COLUMN_BITS
            visited_place = (task.batch, task.head * group_size + member, column * TILE_N, seq_len)
            mask_id = next_mask_id
            next_target, next_mask_id = read_visit(visits, visit + 1)
            query = load_rows(
                queries, visited_place, TILE_N, HEAD_SIZE, PADDED_HEAD_SIZE, not MASKED
            )
            output_grad = load_rows(
                output_grads, visited_place, TILE_N, VALUE_SIZE, PADDED_VALUE_SIZE, not MASKED
            )
            offsets = token_offsets(visited_place, heads, TILE_N)
            row_lse = tl.load(lse + offsets)
            delta = tl.load(deltas + offsets)

            scores = capped(tl.dot(key, query.T, input_precision="ieee"), call_options)
            weight_grads = tl.dot(value, output_grad.T, input_precision="ieee")
            masked = apply_mask(scores, masks, mask_id) if MASKED else scores
            weights = tl.exp2(masked * call_options.log2_scale - row_lse[None, :])
            dv = tl.dot(weights.to(query.dtype), output_grad, dv, input_precision="ieee")
            score_grads = through_cap(
                weights * (weight_grads - delta[None, :]), scores, call_options
            )
            dk = tl.dot(score_grads.to(query.dtype), query, dk, input_precision="ieee")

    dk *= grad_scale(call_options)
    if task.slot < 0:
        store_rows(key_grads, own_place, dk, HEAD_SIZE)
        store_rows(value_grads, own_place, dv, VALUE_SIZE)
    else:
        store_slot(slot_key_grads, task.slot, dk)
        store_slot(slot_value_grads, task.slot, dv)
