"""The backward pass: one kernel along query rows for dQ, one along key rows for dK and dV."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from bsviz_kernels.hopper.fragments import (
    apply_mask,
    operand_layout,
    per_column,
    product_layout,
    read_place,
    store_rows,
    store_slot,
    token_offsets,
)
from bsviz_kernels.hopper.rings import (
    GROUP_ROWS,
    Ring,
    acquire,
    allocate,
    box,
    make_ring,
    matrix,
    own_matrix,
    release,
    run_specialized_warps,
)
from bsviz_kernels.hopper.softmax import capped
from bsviz_kernels.options import Options
from bsviz_kernels.scores import grad_scale, through_cap
from bsviz_kernels.tables import read_mask_id, read_visit_range


@gluon.jit
def _consume_query_rows(
    own: Ring,
    visited: Ring,
    tables: gl.tuple,
    results: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> None:
    """Computes dQ and the deltas. `own` holds Q, dO and O, and `visited` holds K and V."""
    tasks, visits, masks, first_task, end_task = tables
    query_grads, staging, lse, deltas, slot_grads, seq_len, heads = results
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    PADDED_HEAD_SIZE: gl.constexpr = visited.buffers[0].shape[4]
    IN_REGISTERS: gl.constexpr = own.full.shape[0] == 1
    ROW_LAYOUT: gl.constexpr = gl.SliceLayout(1, product_layout(TILE_N))
    unused = gl.zeros([GROUP_ROWS, TILE_N], gl.float32, product_layout(TILE_N))
    step = gl.to_tensor(0)
    for task in range(first_task, end_task):
        use = task - first_task
        first_visit, end_visit = read_visit_range(tasks, task)
        place, slot = read_place(tasks, task, CONSUMER, TILE_M)
        offsets = token_offsets(place, seq_len, heads, ROW_LAYOUT)
        row_lse = gl.load(lse + offsets)
        acquire(own, use)
        query, output_grad = matrix(box(own, use, 0, CONSUMER)), matrix(box(own, use, 1, CONSUMER))
        held_grad = output_grad.load(operand_layout(TILE_N))
        output = matrix(box(own, use, 2, CONSUMER)).load(operand_layout(TILE_N))
        delta = gl.sum(output.to(gl.float32) * held_grad.to(gl.float32), 1)
        delta = gl.convert_layout(delta, ROW_LAYOUT)
        if call_options.lse_grad is not None:
            delta -= gl.load(call_options.lse_grad + offsets)
        if IN_REGISTERS:
            query, output_grad = query.load(operand_layout(TILE_N)), held_grad
            fence_async_shared()
            release(own, use)
        gl.store(deltas + offsets, delta)

        grad = gl.zeros(
            [GROUP_ROWS, PADDED_HEAD_SIZE], gl.float32, product_layout(PADDED_HEAD_SIZE)
        )
        for visit in range(first_visit, end_visit):
            mask_id = read_mask_id(visits, visit)
            key, value = matrix(box(visited, step, 0)), matrix(box(visited, step, 1))
            acquire(visited, step)
            pending_scores = warpgroup_mma(
                query, key.permute((1, 0)), unused, use_acc=False, is_async=True
            )
            pending_weight_grads = warpgroup_mma(
                output_grad, value.permute((1, 0)), unused, use_acc=False, is_async=True
            )
            unmasked = capped(warpgroup_mma_wait(1, deps=[pending_scores]), call_options)
            scores = unmasked
            if mask_id >= 0:
                scores = apply_mask(scores, masks, mask_id, CONSUMER, TILE_M)
            weights = gl.exp2(scores * call_options.log2_scale - row_lse[:, None])
            weight_grads = warpgroup_mma_wait(0, deps=[pending_weight_grads])
            score_grads = weights * (weight_grads - delta[:, None])
            score_grads = through_cap(score_grads, unmasked, call_options).to(query.dtype)
            grad = warpgroup_mma(
                gl.convert_layout(score_grads, operand_layout(PADDED_HEAD_SIZE)), key, grad
            )
            release(visited, step)
            step += 1

        if not IN_REGISTERS:
            release(own, use)
        grad *= grad_scale(call_options)
        if slot < 0:
            tma.store_wait(0)
            store_rows(query_grads, place, staging.index(CONSUMER), grad)
        else:
            store_slot(slot_grads, slot, grad, CONSUMER, TILE_M)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def query_grad(
    queries: gl.tensor,
    keys: gl.tensor,
    values: gl.tensor,
    outputs: gl.tensor,
    output_grads: gl.tensor,
    query_grads: gl.tensor,
    lse: gl.tensor,
    deltas: gl.tensor,
    slot_grads: gl.tensor,
    tasks: gl.tensor,
    visits: gl.tensor,
    masks: gl.tensor,
    worker_starts: gl.tensor,
    seq_len: gl.int32,
    heads: gl.int32,
    group_size: gl.int32,
    call_options: Options,
    TILE_M: gl.constexpr,
    STAGES: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    CONSUMERS: gl.constexpr = TILE_M // GROUP_ROWS
    # Above a head size of 64, a second stage does not fit. Q and dO then move to registers, which
    # frees the only stage. Smaller heads must not do this: ptxas 12.8 overwrites operands in
    # registers when all three products are 64 wide.
    OWN_STAGES: gl.constexpr = 1 if queries.block_type.shape[3] > 64 else 2
    own = make_ring((queries, output_grads, outputs), OWN_STAGES, CONSUMERS, CONSUMERS)
    visited = make_ring((keys, values), STAGES, 1, CONSUMERS)
    staging = allocate(query_grads, CONSUMERS)
    results = (query_grads, staging, lse, deltas, slot_grads, seq_len, heads)
    tables = (tasks, visits, masks, worker_starts)
    run_specialized_warps(
        _consume_query_rows,
        own,
        visited,
        tables,
        results,
        call_options,
        group_size,
        BY_KEY=False,
        DELAY_VALUES=False,
        TILE_M=TILE_M,
        CONSUMERS=CONSUMERS,
        REGISTERS=REGISTERS,
    )


@gluon.jit
def key_row_factors(
    own: Ring,
    use: gl.tensor,
    visited: Ring,
    step: gl.tensor,
    tile: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
) -> tuple:
    """Returns one tile's weights and score gradients, as [64 keys, TILE_N] in the inputs' dtype.

    `tile` is the table of visits, this visit's index in it, and the table of masks.
    """
    visits, visit, masks = tile
    TILE_M: gl.constexpr = GROUP_ROWS * own.buffers[0].shape[0] // own.full.shape[0]
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    unused = gl.zeros([GROUP_ROWS, TILE_N], gl.float32, product_layout(TILE_N))
    mask_id = read_mask_id(visits, visit)
    key, value = own_matrix(own, use, step, 0, CONSUMER), own_matrix(own, use, step, 1, CONSUMER)
    query, output_grad = matrix(box(visited, step, 0)), matrix(box(visited, step, 1))
    acquire(visited, step)
    pending_scores = warpgroup_mma(key, query.permute((1, 0)), unused, use_acc=False, is_async=True)
    pending_weight_grads = warpgroup_mma(
        value, output_grad.permute((1, 0)), unused, use_acc=False, is_async=True
    )
    # Only a narrow tile has the registers to hold the lse while the scores are being multiplied.
    if TILE_N == GROUP_ROWS:
        row_lse = per_column(visited, step, 2, unused)
    scores = capped(warpgroup_mma_wait(1, deps=[pending_scores]), call_options)
    if TILE_N != GROUP_ROWS:
        row_lse = per_column(visited, step, 2, unused)
    if mask_id >= 0:
        scores = apply_mask(scores, masks, mask_id, CONSUMER, TILE_M)
    weights = gl.exp2(scores * call_options.log2_scale - row_lse)
    weight_grads = warpgroup_mma_wait(0, deps=[pending_weight_grads])
    score_grads = weights * (weight_grads - per_column(visited, step, 3, scores))
    # Masked scores are -inf. Raising them to -1 avoids NaN and changes no other tanh, and it needs
    # fewer registers than keeping the unmasked scores.
    score_grads = through_cap(score_grads, gl.maximum(scores, -1.0), call_options)
    return weights.to(key.dtype), score_grads.to(key.dtype)


@gluon.jit
def _consume_key_rows(
    own: Ring,
    visited: Ring,
    tables: gl.tuple,
    results: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> None:
    """Computes dK and dV. `own` holds K and V, and `visited` holds Q, dO, the lse and the deltas."""
    tasks, visits, masks, first_task, end_task = tables
    key_grads, value_grads, slot_key_grads, slot_value_grads = results
    PADDED_HEAD_SIZE: gl.constexpr = visited.buffers[0].shape[4]
    PADDED_VALUE_SIZE: gl.constexpr = visited.buffers[1].shape[4]
    step = gl.to_tensor(0)
    for task in range(first_task, end_task):
        use = task - first_task
        first_visit, end_visit = read_visit_range(tasks, task)
        dk = gl.zeros([GROUP_ROWS, PADDED_HEAD_SIZE], gl.float32, product_layout(PADDED_HEAD_SIZE))
        dv = gl.zeros(
            [GROUP_ROWS, PADDED_VALUE_SIZE], gl.float32, product_layout(PADDED_VALUE_SIZE)
        )
        acquire(own, use)
        for visit in range(first_visit, end_visit):
            weights, score_grads = key_row_factors(
                own, use, visited, step, (visits, visit, masks), call_options, CONSUMER
            )
            query, output_grad = matrix(box(visited, step, 0)), matrix(box(visited, step, 1))
            for_values = gl.convert_layout(weights, operand_layout(PADDED_VALUE_SIZE))
            for_keys = gl.convert_layout(score_grads, operand_layout(PADDED_HEAD_SIZE))
            pending_dv = warpgroup_mma(for_values, output_grad, dv, is_async=True)
            pending_dk = warpgroup_mma(for_keys, query, dk, is_async=True)
            dv, dk, _, _ = warpgroup_mma_wait(
                0, deps=[pending_dv, pending_dk, for_values, for_keys]
            )
            release(visited, step)
            step += 1
            if (visit == first_visit) & (task > first_task):
                # The previous task's gradients have been copied out of its buffers by now.
                tma.store_wait(0)
                release(own, use - 1)

        if (first_visit == end_visit) & (task > first_task):
            tma.store_wait(0)
            release(own, use - 1)
        dk *= grad_scale(call_options)
        place, slot = read_place(tasks, task, CONSUMER, TILE_M)
        if slot < 0:
            # Staging buffers do not fit, so the gradients are copied out through those of K and V.
            store_rows(key_grads, place, box(own, use, 0, CONSUMER), dk)
            store_rows(value_grads, place, box(own, use, 1, CONSUMER), dv)
        else:
            store_slot(slot_key_grads, slot, dk, CONSUMER, TILE_M)
            store_slot(slot_value_grads, slot, dv, CONSUMER, TILE_M)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def key_grad(
    queries: gl.tensor,
    keys: gl.tensor,
    values: gl.tensor,
    output_grads: gl.tensor,
    key_grads: gl.tensor,
    value_grads: gl.tensor,
    lse: gl.tensor,
    deltas: gl.tensor,
    slot_key_grads: gl.tensor,
    slot_value_grads: gl.tensor,
    tasks: gl.tensor,
    visits: gl.tensor,
    masks: gl.tensor,
    worker_starts: gl.tensor,
    seq_len: gl.int32,
    heads: gl.int32,
    group_size: gl.int32,
    call_options: Options,
    TILE_M: gl.constexpr,
    STAGES: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    CONSUMERS: gl.constexpr = TILE_M // GROUP_ROWS
    own = make_ring((keys, values), 2, CONSUMERS, CONSUMERS)
    visited = make_ring((queries, output_grads, lse, deltas), STAGES, 1, CONSUMERS)
    results = (key_grads, value_grads, slot_key_grads, slot_value_grads)
    tables = (tasks, visits, masks, worker_starts)
    run_specialized_warps(
        _consume_key_rows,
        own,
        visited,
        tables,
        results,
        call_options,
        group_size,
        BY_KEY=True,
        DELAY_VALUES=False,
        TILE_M=TILE_M,
        CONSUMERS=CONSUMERS,
        REGISTERS=REGISTERS,
    )
