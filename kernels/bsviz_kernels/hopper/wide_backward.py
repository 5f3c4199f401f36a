"""dK and dV for head sizes above 128, where one warp group has registers for only one of them.

Both consumers work on the same 64 keys. The first computes the weights and dV. The second computes
the weights' gradients and dK, and gets the weights through shared memory. Each does two products.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from bsviz_kernels.hopper.fragments import (
    apply_mask,
    operand_layout,
    per_column,
    product_layout,
    read_place,
    store_rows,
    store_slot,
)
from bsviz_kernels.hopper.rings import (
    GROUP_ROWS,
    Ring,
    acquire,
    await_free,
    box,
    make_barriers,
    make_ring,
    matrix,
    publish,
    release,
    run_specialized_warps,
    synchronise_before_arrival,
)
from bsviz_kernels.hopper.softmax import capped
from bsviz_kernels.options import Options
from bsviz_kernels.scores import grad_scale, through_cap
from bsviz_kernels.tables import read_mask_id, read_visit_range

HANDOVER_STAGES = gl.constexpr(2)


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
    """`own` holds K and V, and `visited` holds Q, dO, the lse and the deltas."""
    tasks, visits, masks, first_task, end_task = tables
    handover, grads, slot_grads = results[0], results[1 + CONSUMER], results[3 + CONSUMER]
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    PADDED_HEAD_SIZE: gl.constexpr = visited.buffers[0].shape[4]
    unused = gl.zeros([GROUP_ROWS, TILE_N], gl.float32, product_layout(TILE_N))
    step = gl.to_tensor(0)
    for task in range(first_task, end_task):
        use = task - first_task
        first_visit, end_visit = read_visit_range(tasks, task)
        grad = gl.zeros(
            [GROUP_ROWS, PADDED_HEAD_SIZE], gl.float32, product_layout(PADDED_HEAD_SIZE)
        )
        acquire(own, use)
        for visit in range(first_visit, end_visit):
            mask_id = read_mask_id(visits, visit)
            acquire(visited, step)
            # K Qᵀ for the first consumer, and V dOᵀ for the second.
            left, right = matrix(box(own, use, CONSUMER)), matrix(box(visited, step, CONSUMER))
            product = warpgroup_mma(left, right.permute((1, 0)), unused, use_acc=False)
            statistic = per_column(visited, step, 2 + CONSUMER, product)
            if CONSUMER == 0:
                unmasked = capped(product, call_options)
                scores = unmasked
                if mask_id >= 0:
                    scores = apply_mask(scores, masks, mask_id, 0, TILE_M)
                factor = gl.exp2(scores * call_options.log2_scale - statistic)
                await_free(handover, step)
                box(handover, step, 0).store(through_cap(factor, unmasked, call_options))
                publish(handover, step)
            else:
                acquire(handover, step)
                factor = box(handover, step, 0).load(product_layout(TILE_N)) * (product - statistic)
                synchronise_before_arrival()
                release(handover, step)
            operand = gl.convert_layout(factor.to(left.dtype), operand_layout(PADDED_HEAD_SIZE))
            other = matrix(box(visited, step, 1 - CONSUMER))
            pending = warpgroup_mma(operand, other, grad, is_async=True)
            grad, _ = warpgroup_mma_wait(0, deps=[pending, operand])
            release(visited, step)
            step += 1

        if CONSUMER == 1:
            grad *= grad_scale(call_options)
        place, slot = read_place(tasks, task, 0, TILE_M)
        if slot < 0:
            # The gradient is copied out through the buffer that only this consumer reads.
            store_rows(grads, place, box(own, use, CONSUMER), grad)
            tma.store_wait(0)
        else:
            store_slot(slot_grads, slot, grad, 0, TILE_M)
        release(own, use)


@gluon.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def wide_key_grad(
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
    own = make_ring((keys, values), 1, 1, 2)
    visited = make_ring((queries, output_grads, lse, deltas), STAGES, 1, 2)
    TILE_N: gl.constexpr = queries.block_type.shape[2]
    LAYOUT: gl.constexpr = gl.SwizzledSharedLayout(8, 1, 4, [1, 0])
    weights = gl.allocate_shared_memory(gl.float32, [HANDOVER_STAGES, GROUP_ROWS, TILE_N], LAYOUT)
    handover = Ring(
        (), (weights,), make_barriers(HANDOVER_STAGES, 1), make_barriers(HANDOVER_STAGES, 1)
    )
    run_specialized_warps(
        _consume,
        own,
        visited,
        (tasks, visits, masks, worker_starts),
        (handover, value_grads, key_grads, slot_value_grads, slot_key_grads),
        call_options,
        group_size,
        BY_KEY=True,
        DELAY_VALUES=False,
        TILE_M=TILE_M,
        CONSUMERS=2,
        REGISTERS=REGISTERS,
    )
