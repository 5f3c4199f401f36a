"""Ring buffers in shared memory, and the producer warp that fills them for the consumers.

Both sides count the *uses* of a ring from 0. The number of a use gives its stage in the ring, and
the barrier phase to wait for. A *box* is the part of a tensor that one TMA copy moves.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from bsviz_kernels import tuning
from bsviz_kernels.options import Options
from bsviz_kernels.tables import (
    COLUMN_BITS,
    MEMBER_SHIFT,
    TASK_BATCH,
    TASK_HEAD,
    TASK_ROW,
    read_target,
    read_visit_range,
    task_field,
)
from bsviz_kernels.triton_internals import arrival_synchronises

# Later releases of Triton renamed these three.
synchronise_warps = getattr(gl, "barrier", None) or gl.thread_barrier
copy_in = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
copy_out = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global

GROUP_ROWS = gl.constexpr(tuning.HOPPER_GROUP_ROWS)
PRODUCER_REGISTERS = gl.constexpr(tuning.HOPPER_PRODUCER_REGISTERS)
ARRIVAL_SYNCHRONISES = gl.constexpr(arrival_synchronises())


class Ring(NamedTuple):
    descriptors: gl.tuple
    """The TMA descriptor of each tensor that passes through the ring."""
    buffers: gl.tuple
    """For each tensor, shared memory of [stages × boxes per stage, *box shape]."""
    full: gl.tensor
    """For each stage, a barrier that completes when its copies have arrived."""
    empty: gl.tensor
    """For each stage, a barrier that completes when every consumer has released it."""


@gluon.jit
def allocate(descriptor: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    """Allocates shared memory for COUNT of the descriptor's boxes."""
    return gl.allocate_shared_memory(
        descriptor.dtype, [COUNT] + descriptor.block_type.shape, descriptor.layout
    )


@gluon.jit
def make_barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.tensor:
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(made.index(index), count=ARRIVALS)
    return made


@gluon.jit
def make_ring(
    descriptors: gl.tuple, STAGES: gl.constexpr, PARTS: gl.constexpr, CONSUMERS: gl.constexpr
) -> Ring:
    """A stage holds PARTS consecutive boxes of each tensor: one per consumer, or one for all."""
    buffers = ()  # type: tuple
    for nth in gl.static_range(len(descriptors)):
        buffers = buffers + (allocate(descriptors[nth], STAGES * PARTS),)
    return Ring(descriptors, buffers, make_barriers(STAGES, 1), make_barriers(STAGES, CONSUMERS))


@gluon.constexpr_function
def _stage_bytes(types: tuple, parts: int) -> int:
    return parts * sum(each.block_type.nbytes for each in types)


@gluon.jit
def _stage_and_phase(ring: Ring, use: gl.tensor) -> tuple:
    # Unsigned division by a constant is cheaper than signed division.
    cycle = (use.to(gl.uint32) // ring.full.shape[0]).to(gl.int32)
    return use - cycle * ring.full.shape[0], cycle & 1


@gluon.jit
def fill(ring: Ring, use: gl.tensor, places: gl.tuple) -> None:
    """Waits until the stage of this use is free, then starts one copy per box.

    `places` holds (batch, head, first token) for each tensor.
    """
    descriptors, buffers, full, empty = ring
    STAGES: gl.constexpr = full.shape[0]
    PARTS: gl.constexpr = buffers[0].shape[0] // STAGES
    stage, phase = _stage_and_phase(ring, use)
    # A new barrier counts as having finished the phase before its first.
    mbarrier.wait(empty.index(stage), phase ^ 1)
    mbarrier.expect(full.index(stage), _stage_bytes(descriptors.type.types, PARTS))
    for nth in gl.static_range(len(descriptors)):
        batch, head, first = places[nth]
        for part in gl.static_range(PARTS):
            if len(descriptors[nth].block_type.shape) == 4:
                corner = [batch, head, first + part * GROUP_ROWS, 0]
            else:
                corner = [batch, head, first + part * GROUP_ROWS]
            target = buffers[nth].index(stage * PARTS + part)
            copy_in(descriptors[nth], corner, full.index(stage), target)


@gluon.jit
def await_free(ring: Ring, use: gl.tensor) -> None:
    """For a consumer that fills a ring itself: waits until the stage of this use is free."""
    stage, phase = _stage_and_phase(ring, use)
    mbarrier.wait(ring.empty.index(stage), phase ^ 1)


@gluon.jit
def synchronise_before_arrival() -> None:
    """One thread arrives for its whole warp group, so the other warps must have finished."""
    # Where Triton does this itself, a second barrier slows the fused backward pass by 5%.
    if not ARRIVAL_SYNCHRONISES:
        synchronise_warps()


@gluon.jit
def publish(ring: Ring, use: gl.tensor) -> None:
    """Tells the reader that the consumer has written the stage of this use."""
    synchronise_before_arrival()
    mbarrier.arrive(ring.full.index(_stage_and_phase(ring, use)[0]))


@gluon.jit
def acquire(ring: Ring, use: gl.tensor, when: gl.tensor = True) -> None:
    """Waits until the data of this use has arrived. It does not wait if `when` is false."""
    stage, phase = _stage_and_phase(ring, use)
    mbarrier.wait(ring.full.index(stage), phase, pred=when)


@gluon.jit
def release(ring: Ring, use: gl.tensor) -> None:
    """Tells the producer that this consumer no longer reads the stage of this use."""
    mbarrier.arrive(ring.empty.index(_stage_and_phase(ring, use)[0]))


@gluon.jit
def box(ring: Ring, use: gl.tensor, NTH: gl.constexpr, CONSUMER: gl.constexpr = 0) -> gl.tensor:
    """Returns the buffer of the ring's NTH tensor, in the shape in which TMA copies it."""
    PARTS: gl.constexpr = ring.buffers[NTH].shape[0] // ring.full.shape[0]
    return ring.buffers[NTH].index(_stage_and_phase(ring, use)[0] * PARTS + CONSUMER)


@gluon.jit
def matrix(buffer: gl.tensor) -> gl.tensor:
    """Views a [1, 1, rows, head size] box as [rows, head size]."""
    return buffer.reshape([buffer.shape[2], buffer.shape[3]])


@gluon.jit
def own_matrix(
    own: Ring, use: gl.tensor, step: gl.tensor, NTH: gl.constexpr, CONSUMER: gl.constexpr
) -> gl.tensor:
    """Like `matrix(box(...))`, inside a loop that counts `step` and does not change `use`."""
    PARTS: gl.constexpr = own.buffers[NTH].shape[0] // own.full.shape[0]
    # `step >> 31` is 0, but the compiler does not know it. It would otherwise compute the address of
    # every slice of the matrix before the loop, and run out of registers to keep them.
    index = _stage_and_phase(own, use)[0] * PARTS + CONSUMER + (step >> 31)
    return matrix(own.buffers[NTH].index(index))


@gluon.jit
def _fill_all(ring: Ring, use: gl.tensor, place: gl.tuple) -> None:
    places = ()  # type: tuple
    for _ in gl.static_range(len(ring.descriptors)):
        places = places + (place,)
    fill(ring, use, places)


@gluon.jit
def produce(
    own: Ring,
    visited: Ring,
    tables: gl.tuple,
    group_size: gl.tensor,
    BY_KEY: gl.constexpr,
    DELAY_VALUES: gl.constexpr,
) -> None:
    """Fills the `own` ring once per task, and the `visited` ring once per visit.

    BY_KEY is true in the dK and dV pass, where a task's head is a key head. With DELAY_VALUES, each
    visit's values arrive with the next visit's keys, so the ring is used one extra time at the end.
    """
    tasks, visits, _, first_task, end_task = tables
    TILE_M: gl.constexpr = GROUP_ROWS * own.buffers[0].shape[0] // own.full.shape[0]
    TILE_N: gl.constexpr = visited.buffers[0].shape[3]
    # Except in the dQ pass, a single stage of `own` is in use until the previous task ends. The
    # first visit is copied before `own`, so that the visit does not have to wait for that too.
    VISIT_FIRST: gl.constexpr = own.full.shape[0] == 1 and (BY_KEY or DELAY_VALUES)
    step = gl.to_tensor(0)
    before = (step, step, step)
    for task in range(first_task, end_task):
        batch, head = task_field(tasks, task, TASK_BATCH), task_field(tasks, task, TASK_HEAD)
        first_visit, end_visit = read_visit_range(tasks, task)
        own_place = (batch, head, task_field(tasks, task, TASK_ROW) * TILE_M)
        if not VISIT_FIRST or first_visit == end_visit:
            _fill_all(own, task - first_task, own_place)
        first_head = head * group_size if BY_KEY else head // group_size
        for visit in range(first_visit, end_visit):
            target = read_target(visits, visit)
            here = (batch, first_head + (target >> MEMBER_SHIFT), (target & COLUMN_BITS) * TILE_N)
            if DELAY_VALUES:
                fill(visited, step, (here, before))
                before = here
            else:
                _fill_all(visited, step, here)
            if VISIT_FIRST and visit == first_visit:
                _fill_all(own, task - first_task, own_place)
            step += 1
    if DELAY_VALUES:
        _fill_all(visited, step, before)


@gluon.jit
def _call(
    consume: gl.constexpr, shared: gl.tuple, CONSUMER: gl.constexpr, TILE_M: gl.constexpr
) -> None:
    # warp_specialize takes a function by name only, not one that arrived as an argument.
    consume(shared[0], shared[1], shared[2], shared[3], shared[4], CONSUMER, TILE_M)


@gluon.jit
def run_specialized_warps(
    consume: gl.constexpr,
    own: Ring,
    visited: Ring,
    all_tables: gl.tuple,
    results: gl.tuple,
    call_options: Options,
    group_size: gl.tensor,
    BY_KEY: gl.constexpr,
    DELAY_VALUES: gl.constexpr,
    TILE_M: gl.constexpr,
    CONSUMERS: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    """Runs this program's tasks with the producer and one or two consumers.

    Each consumer runs `consume(own, visited, tables, results, call_options, CONSUMER, TILE_M)`.
    """
    tasks, visits, masks, worker_starts = all_tables
    at = worker_starts + gl.program_id(0)
    tables = (tasks, visits, masks, gl.load(at), gl.load(at + 1))
    shared = (own, visited, tables, results, call_options)
    # The copy engine must see the barriers as initialised.
    fence_async_shared()
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_call, (consume, shared, 0, TILE_M)),
                (_call, (consume, shared, 1, TILE_M)),
                (produce, (own, visited, tables, group_size, BY_KEY, DELAY_VALUES)),
            ],
            [4, 1],
            [REGISTERS, PRODUCER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_call, (consume, shared, 0, TILE_M)),
                (produce, (own, visited, tables, group_size, BY_KEY, DELAY_VALUES)),
            ],
            [1],
            [PRODUCER_REGISTERS],
        )
