"""The forward pass.

A consumer runs one loop over all the visits of all its tasks. Each step starts this visit's Q Kᵀ
and the previous visit's P V together, and computes the softmax while the second is still running.
So the tensor cores stay busy across the ends of rows, which are frequent in a sparse pattern.
A stage of the ring holds what one step reads: this visit's keys and the previous visit's values.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from bsviz_kernels.hopper.fragments import (
    apply_mask,
    operand_layout,
    per_row,
    product_layout,
    read_place,
    store_rows,
    store_slot,
    token_offsets,
)
from bsviz_kernels.hopper.optimistic_softmax import optimistic_softmax_step
from bsviz_kernels.hopper.rings import (
    GROUP_ROWS,
    Ring,
    acquire,
    allocate,
    box,
    make_ring,
    matrix,
    release,
    run_specialized_warps,
    synchronise_warps,
)
from bsviz_kernels.hopper.softmax import (
    by_thread,
    capped,
    computed_now,
    instruction,
    rescaled,
    softmax_step,
)
from bsviz_kernels.hopper.turns import await_turn, pass_turn
from bsviz_kernels.options import Options
from bsviz_kernels.scores import COARSE_MAX, INITIAL_MAX, LARGEST_FLOAT16, saved_lse, with_sink
from bsviz_kernels.tables import read_mask_id, read_visit_range
from bsviz_kernels.time_stamps import stamp_end, stamp_start
from bsviz_kernels.triton_internals import product_needs_barrier

WIDEST_NARROW_HEAD = gl.constexpr(128)
PRODUCT_NEEDS_BARRIER = gl.constexpr(product_needs_barrier())


@gluon.jit
def _finish(
    state: gl.tuple,
    results: gl.tuple,
    place: gl.tuple,
    slot: gl.tensor,
    call_options: Options,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> gl.tensor:
    """Normalises and stores a finished row of tiles. Returns its output, [64, PADDED_VALUE_SIZE]."""
    numerator, denominator, row_max = state
    outputs, staging, lse, slot_outputs, slot_lse, seq_len, heads = results
    ROW_LAYOUT: gl.constexpr = gl.SliceLayout(1, numerator.type.layout)
    denominator = gl.convert_layout(gl.sum(denominator, 1), ROW_LAYOUT, assert_trivial=True)
    row_max = gl.convert_layout(gl.max(row_max, 1), ROW_LAYOUT, assert_trivial=True)
    empty = denominator == 0
    denominator = gl.where(empty, 1.0, denominator)
    divisor = denominator
    if staging.dtype == gl.float16:
        # Round the denominator like the top weight in the numerator. `scores.normaliser` says why.
        coarse = (gl.abs(row_max) >= COARSE_MAX) & (denominator < LARGEST_FLOAT16)
        divisor = gl.where(coarse, denominator.to(gl.float16).to(gl.float32), denominator)
    factor = instruction("rcp.approx.ftz", divisor)
    row_lse = gl.where(empty, -float("inf"), row_max + instruction("lg2.approx.ftz", denominator))
    if call_options.sinks is not None:
        # The sink of a split row is added by the merge.
        sink = gl.load(call_options.sinks + place[0] * heads + place[1])
        factor, row_lse = with_sink(factor, row_lse, gl.where(slot < 0, sink, -float("inf")))
    output = numerator * per_row(factor, numerator)
    if slot < 0:
        tma.store_wait(0)
        store_rows(outputs, place, staging.index(CONSUMER), output)
        offsets = token_offsets(place, seq_len, heads, ROW_LAYOUT)
        gl.store(lse + offsets, saved_lse(row_lse))
    else:
        store_slot(slot_outputs, slot, output, CONSUMER, TILE_M)
        slot_rows = slot * TILE_M + CONSUMER * GROUP_ROWS + gl.arange(0, GROUP_ROWS, ROW_LAYOUT)
        gl.store(slot_lse + slot_rows, row_lse)
    return output


@gluon.jit
def _consume(
    queries: Ring,
    visited: Ring,
    tables: gl.tuple,
    results: gl.tuple,
    call_options: Options,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> None:
    """Runs one consumer over this program's tasks. `results` says where `_finish` writes."""
    tasks, visits, masks, first_task, end_task = tables
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    PADDED_VALUE_SIZE: gl.constexpr = visited.buffers[1].shape[4]
    DTYPE: gl.constexpr = visited.buffers[0].dtype
    # With one stage, the next task's queries can be copied only after these have been released.
    RELEASE_EARLY: gl.constexpr = queries.full.shape[0] == 1
    # At head size 64 the softmax takes longer than the products. Left alone, two consumers compute
    # it at the same time, and the tensor cores wait. Larger heads gain nothing from taking turns.
    TAKE_TURNS: gl.constexpr = TILE_M > GROUP_ROWS and visited.buffers[0].shape[4] == 64
    unused = gl.zeros([GROUP_ROWS, TILE_N], gl.float32, product_layout(TILE_N))
    numerator = gl.zeros(
        [GROUP_ROWS, PADDED_VALUE_SIZE], gl.float32, product_layout(PADDED_VALUE_SIZE)
    )
    step = gl.to_tensor(0)
    query_use = step

    task = first_task
    if CONSUMER == 0 and call_options.time_stamps is not None:
        stamp_start(call_options.time_stamps, task)
    visit, end_visit = read_visit_range(tasks, task)
    place, slot = read_place(tasks, task, CONSUMER, TILE_M)
    mask_id = read_mask_id(visits, visit)
    acquire(queries, query_use)
    acquire(visited, step)
    first_key = matrix(box(visited, step, 0)).permute((1, 0))
    scores = warpgroup_mma(
        matrix(box(queries, query_use, 0, CONSUMER)), first_key, unused, use_acc=False
    )
    release(visited, step)
    if RELEASE_EARLY and visit + 1 == end_visit:
        release(queries, query_use)
    scores = capped(scores, call_options)
    if mask_id >= 0:
        scores = apply_mask(scores, masks, mask_id, CONSUMER, TILE_M)
    row_max = gl.full(
        [GROUP_ROWS, 4], INITIAL_MAX, gl.float32, gl.SliceLayout(2, by_thread(scores).type.layout)
    )
    weights, denominator, row_max, _ = softmax_step(scores, row_max, call_options.log2_scale)
    rescale = gl.full_like(row_max, 1.0)
    has_sum = gl.to_tensor(False)
    visit += 1
    more = (visit < end_visit) | (task + 1 < end_task)
    acquire(visited, step + 1, more)
    if TAKE_TURNS and CONSUMER == 1:
        pass_turn(CONSUMER)

    while more:
        new_row = visit == end_visit
        if new_row:
            if not RELEASE_EARLY:
                release(queries, query_use)
            task += 1
            query_use += 1
            visit, end_visit = read_visit_range(tasks, task)
            acquire(queries, query_use)
        mask_id = read_mask_id(visits, visit)
        if PRODUCT_NEEDS_BARRIER and TILE_M > GROUP_ROWS and visited.buffers[0].shape[4] == 128:
            synchronise_warps()
        query, key = matrix(box(queries, query_use, 0, CONSUMER)), matrix(box(visited, step + 1, 0))
        pending_scores = warpgroup_mma(
            query, key.permute((1, 0)), unused, use_acc=False, is_async=True
        )
        numerator = rescaled(numerator, rescale)
        factor = gl.convert_layout(weights.to(DTYPE), operand_layout(PADDED_VALUE_SIZE))
        value = matrix(box(visited, step + 1, 1))
        pending_numerator = warpgroup_mma(factor, value, numerator, use_acc=has_sum, is_async=True)

        scores = capped(warpgroup_mma_wait(1, deps=[pending_scores]), call_options)
        if RELEASE_EARLY and visit + 1 == end_visit:
            release(queries, query_use)
        if mask_id >= 0:
            scores = apply_mask(scores, masks, mask_id, CONSUMER, TILE_M)
        start = gl.where(new_row, INITIAL_MAX, row_max)
        if TAKE_TURNS:
            await_turn(CONSUMER)
            weights, weight_sum, new_max, rescale = optimistic_softmax_step(
                scores, start, call_options.log2_scale, new_row
            )
            pass_turn(CONSUMER)
        else:
            weights, weight_sum, new_max, rescale = softmax_step(
                scores, start, call_options.log2_scale
            )
        weight_sum = computed_now(weight_sum)
        visit += 1
        more = (visit < end_visit) | (task + 1 < end_task)
        # This wait is a branch, which stops ptxas from moving the next one above the softmax.
        acquire(visited, step + 2, more)
        numerator, factor = warpgroup_mma_wait(0, deps=[pending_numerator, factor])
        release(visited, step + 1)

        if new_row:
            # The next product overwrites the numerator. Reusing the output's registers saves a copy.
            numerator = _finish(
                (numerator, denominator, row_max),
                results,
                place,
                slot,
                call_options,
                CONSUMER,
                TILE_M,
            )
            place, slot = read_place(tasks, task, CONSUMER, TILE_M)
            if CONSUMER == 0 and call_options.time_stamps is not None:
                stamp_end(call_options.time_stamps, task - 1)
                stamp_start(call_options.time_stamps, task)
        rescale = gl.where(new_row, 1.0, rescale)
        denominator = gl.where(new_row, 0.0, denominator * rescale) + weight_sum
        row_max, has_sum = new_max, not new_row
        step += 1

    if TAKE_TURNS and CONSUMER == 0:
        # This completes the barrier at which the other consumer has passed its last turn.
        await_turn(CONSUMER)
    acquire(visited, step + 1)
    last = gl.convert_layout(weights.to(DTYPE), operand_layout(PADDED_VALUE_SIZE))
    numerator = rescaled(numerator, rescale)
    numerator = warpgroup_mma(last, matrix(box(visited, step + 1, 1)), numerator, use_acc=has_sum)
    _finish((numerator, denominator, row_max), results, place, slot, call_options, CONSUMER, TILE_M)
    tma.store_wait(0)
    if CONSUMER == 0 and call_options.time_stamps is not None:
        stamp_end(call_options.time_stamps, task)
    if call_options.pair_counter is not None:
        gl.atomic_add(call_options.pair_counter, (step + 1).to(gl.int64) * (GROUP_ROWS * TILE_N))


@gluon.jit(do_not_specialize=["seq_len", "heads", "group_size"])
def attend(
    queries: gl.tensor,
    keys: gl.tensor,
    values: gl.tensor,
    outputs: gl.tensor,
    lse: gl.tensor,
    slot_outputs: gl.tensor,
    slot_lse: gl.tensor,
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
    OWN_STAGES: gl.constexpr = 1 if queries.block_type.shape[3] > WIDEST_NARROW_HEAD else 2
    own = make_ring((queries,), OWN_STAGES, CONSUMERS, CONSUMERS)
    visited = make_ring((keys, values), STAGES, 1, CONSUMERS)
    results = (outputs, allocate(outputs, CONSUMERS), lse, slot_outputs, slot_lse, seq_len, heads)
    tables = (tasks, visits, masks, worker_starts)
    run_specialized_warps(
        _consume,
        own,
        visited,
        tables,
        results,
        call_options,
        group_size,
        BY_KEY=False,
        DELAY_VALUES=True,
        TILE_M=TILE_M,
        CONSUMERS=CONSUMERS,
        REGISTERS=REGISTERS,
    )
