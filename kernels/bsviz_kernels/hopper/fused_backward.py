"""dK, dV and dQ in one kernel along key rows, with five products for each tile instead of seven.

Many programs add to each row of dQ, in no fixed order, so dQ is not bitwise repeatable.
Each of the two consumer warp groups owns 64 keys, and hands its score gradients to the other through
shared memory. Each then computes one half of the tile's dQ from all 128 keys: half of the features at
head size 128, and half of the queries at 64. It does that while it processes the next tile, so that
it seldom waits for the other.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from bsviz_kernels.hopper.backward import key_row_factors
from bsviz_kernels.hopper.fragments import (
    operand_layout,
    product_layout,
    read_place,
    store_rows,
    store_slot,
)
from bsviz_kernels.hopper.query_sums import PART_SIZE, in_thread_order, part_number
from bsviz_kernels.hopper.rings import (
    GROUP_ROWS,
    Ring,
    acquire,
    allocate,
    await_free,
    box,
    make_barriers,
    make_ring,
    matrix,
    own_matrix,
    publish,
    release,
    run_specialized_warps,
)
from bsviz_kernels.options import Options
from bsviz_kernels.scores import grad_scale
from bsviz_kernels.tables import (
    COLUMN_BITS,
    MEMBER_SHIFT,
    TASK_BATCH,
    TASK_HEAD,
    read_target,
    read_visit_range,
    task_field,
)

CONSUMERS = gl.constexpr(2)
HANDOVER_STAGES = gl.constexpr(2)


@gluon.jit
def _start_query_grads(
    own: Ring, handover: Ring, step: gl.tensor, CONSUMER: gl.constexpr
) -> gl.tensor:
    """Starts this consumer's half of the dQ of visit `step`: 64 queries × 64 features."""
    acquire(handover, step)
    grads = gl.zeros([GROUP_ROWS, GROUP_ROWS], gl.float32, product_layout(GROUP_ROWS))
    for owner in gl.static_range(CONSUMERS):
        score_grads, key = box(handover, step, 0, owner), own_matrix(own, step, step, 0, owner)
        if key.shape[1] > GROUP_ROWS:
            key = key.slice(CONSUMER * GROUP_ROWS, GROUP_ROWS, 1)
        else:
            score_grads = score_grads.slice(CONSUMER * GROUP_ROWS, GROUP_ROWS, 1)
        by_query = score_grads.permute((1, 0))
        grads = warpgroup_mma(by_query, key, grads, use_acc=owner > 0, is_async=True)
    return grads


@gluon.jit
def _add_query_grads(sums: gl.tensor, part: gl.tensor, grads: gl.tensor) -> None:
    values = in_thread_order(grads)
    offsets = part.to(gl.int64) * PART_SIZE + gl.arange(0, PART_SIZE, values.type.layout)
    gl.atomic_add(sums + offsets, values, sem="relaxed")


@gluon.jit
def _part_of_visit(
    visits: gl.tensor,
    visit: gl.tensor,
    first_head: gl.tensor,
    seq_len: gl.tensor,
    CONSUMER: gl.constexpr,
    TILE_N: gl.constexpr,
) -> gl.tensor:
    """`first_head` is the task's first query head, counted over all samples."""
    target = read_target(visits, visit)
    head = first_head + (target >> MEMBER_SHIFT)
    return part_number(head, target & COLUMN_BITS, seq_len, TILE_N) + CONSUMER


@gluon.jit
def _visit(
    rings: gl.tuple,
    step: gl.tensor,
    tile: gl.tuple,
    totals: gl.tuple,
    earlier: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
) -> tuple:
    """Adds one tile to `totals`, which are dK and dV, and returns them.

    `earlier` says where the previous visit's dQ is added. It is empty in a task's first visit.
    """
    own, visited, handover = rings
    dk, dv = totals
    weights, score_grads = key_row_factors(own, step, visited, step, tile, call_options, CONSUMER)
    for_values = gl.convert_layout(weights, operand_layout(dv.shape[1]))
    for_keys = gl.convert_layout(score_grads, operand_layout(dk.shape[1]))
    output_grad = matrix(box(visited, step, 1))
    # dV starts before the handover in tiles of 128 queries, and after it in tiles of 64. Each order
    # is 7% faster for its shape.
    VALUES_FIRST: gl.constexpr = weights.shape[1] > GROUP_ROWS
    if VALUES_FIRST:
        pending_dv = warpgroup_mma(for_values, output_grad, dv, is_async=True)
    await_free(handover, step)
    box(handover, step, 0, CONSUMER).store(score_grads)
    fence_async_shared()
    publish(handover, step)
    if not VALUES_FIRST:
        pending_dv = warpgroup_mma(for_values, output_grad, dv, is_async=True)
    if len(earlier) > 0:
        pending_dq = _start_query_grads(own, handover, step - 1, CONSUMER)
    pending_dk = warpgroup_mma(for_keys, matrix(box(visited, step, 0)), dk, is_async=True)
    if len(earlier) > 0:
        dq, dv, _ = warpgroup_mma_wait(1, deps=[pending_dq, pending_dv, for_values])
        release(handover, step - 1)
        _add_query_grads(earlier[0], earlier[1], dq)
        dk, _ = warpgroup_mma_wait(0, deps=[pending_dk, for_keys])
    else:
        dk, dv, _, _ = warpgroup_mma_wait(0, deps=[pending_dk, pending_dv, for_keys, for_values])
    release(visited, step)
    return dk, dv


@gluon.jit
def _consume(
    own: Ring,
    visited: Ring,
    tables: gl.tuple,
    results: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> None:
    """`own` holds K and V in one stage, and `visited` holds Q, dO, the lse and the deltas."""
    tasks, visits, masks, first_task, end_task = tables
    handover, staging, grads, slot_grads, sums, sizes = results
    seq_len, heads, group_size = sizes
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    PADDED_HEAD_SIZE: gl.constexpr = visited.buffers[0].shape[4]
    rings, step = (own, visited, handover), gl.to_tensor(0)
    for task in range(first_task, end_task):
        first_visit, end_visit = read_visit_range(tasks, task)
        first_head = task_field(tasks, task, TASK_HEAD) * group_size
        first_head += task_field(tasks, task, TASK_BATCH) * heads
        dk = gl.zeros([GROUP_ROWS, PADDED_HEAD_SIZE], gl.float32, product_layout(PADDED_HEAD_SIZE))
        dv = dk
        acquire(own, task - first_task)
        if first_visit < end_visit:
            tile = (visits, first_visit, masks)
            dk, dv = _visit(rings, step, tile, (dk, dv), (), call_options, CONSUMER)
            step += 1
            for visit in range(first_visit + 1, end_visit):
                earlier_part = _part_of_visit(
                    visits, visit - 1, first_head, seq_len, CONSUMER, TILE_N
                )
                earlier = (sums, earlier_part)
                next_tile = (visits, visit, masks)
                dk, dv = _visit(rings, step, next_tile, (dk, dv), earlier, call_options, CONSUMER)
                step += 1
            part = _part_of_visit(visits, end_visit - 1, first_head, seq_len, CONSUMER, TILE_N)
            pending = _start_query_grads(own, handover, step - 1, CONSUMER)
            dq = warpgroup_mma_wait(0, deps=[pending])
            release(handover, step - 1)
            release(own, task - first_task)
            _add_query_grads(sums, part, dq)
        else:
            release(own, task - first_task)

        totals = (dk * grad_scale(call_options), dv)
        place, slot = read_place(tasks, task, CONSUMER, TILE_M)
        for nth in gl.static_range(2):
            if slot < 0:
                tma.store_wait(0)
                store_rows(grads[nth], place, staging.index(CONSUMER), totals[nth])
            else:
                store_slot(slot_grads[nth], slot, totals[nth], CONSUMER, TILE_M)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def fused_grad(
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
    query_sums: gl.tensor,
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
    own = make_ring((keys, values), 1, CONSUMERS, CONSUMERS)
    visited = make_ring((queries, output_grads, lse, deltas), STAGES, 1, CONSUMERS)
    score_grads = gl.allocate_shared_memory(
        queries.dtype,
        [HANDOVER_STAGES * CONSUMERS, GROUP_ROWS, queries.block_type.shape[2]],
        gl.NVMMASharedLayout(128, 16, 2),
    )
    full, empty = (
        make_barriers(HANDOVER_STAGES, CONSUMERS),
        make_barriers(HANDOVER_STAGES, CONSUMERS),
    )
    results = (
        Ring((), (score_grads,), full, empty),
        allocate(key_grads, CONSUMERS),
        (key_grads, value_grads),
        (slot_key_grads, slot_value_grads),
        query_sums,
        (seq_len, heads, group_size),
    )
    run_specialized_warps(
        _consume,
        own,
        visited,
        (tasks, visits, masks, worker_starts),
        results,
        call_options,
        group_size,
        BY_KEY=True,
        DELAY_VALUES=False,
        TILE_M=TILE_M,
        CONSUMERS=CONSUMERS,
        REGISTERS=REGISTERS,
    )
