"""Layouts, masking and stores for the 64 rows that a consumer holds in registers."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from bsviz_kernels import schedule
from bsviz_kernels.hopper.rings import GROUP_ROWS, Ring, box, copy_out, matrix
from bsviz_kernels.tables import TASK_BATCH, TASK_HEAD, TASK_ROW, TASK_SLOT, task_field

LARGEST_TILE = gl.constexpr(schedule.LARGEST_TILE)


@gluon.constexpr_function
def product_layout(columns: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.constexpr_function
def operand_layout(columns: int) -> gl.DotOperandLayout:
    """The layout of the left operand of a matrix product whose result has `columns` columns."""
    return gl.DotOperandLayout(operand_index=0, parent=product_layout(columns), k_width=2)


@gluon.jit
def per_row(values: gl.tensor, like: gl.tensor) -> gl.tensor:
    """Reshapes `values`, [rows], so that it broadcasts over `like`, [rows, columns]."""
    ROW_LAYOUT: gl.constexpr = gl.SliceLayout(1, like.type.layout)
    return gl.convert_layout(values, ROW_LAYOUT, assert_trivial=True)[:, None]


@gluon.jit
def per_column(visited: Ring, step: gl.tensor, NTH: gl.constexpr, like: gl.tensor) -> gl.tensor:
    """Loads the ring's NTH tensor, one number per query, as [1, TILE_N] in `like`'s layout."""
    flat = box(visited, step, NTH).reshape([like.shape[1]])
    return flat.load(gl.SliceLayout(0, like.type.layout))[None, :]


@gluon.jit
def apply_mask(
    scores: gl.tensor,
    masks: gl.tensor,
    mask_id: gl.tensor,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> gl.tensor:
    """Returns `scores`, [64, TILE_N], with -inf for the pairs that are not allowed."""
    WORDS: gl.constexpr = scores.shape[1] // 32
    row = CONSUMER * GROUP_ROWS + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, scores.type.layout))
    column = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
    words = masks + mask_id.to(gl.int64) * (WORDS * TILE_M) + row[:, None]
    # Bits 1 and 2 of a column index depend on the thread, and its other bits on the register. After
    # one shift by the thread's bits, each score needs only a test of a constant bit.
    word = gl.load(words) >> (column & 6)
    for nth in gl.static_range(1, WORDS):
        word = gl.where(column >> 5 == nth, gl.load(words + nth * TILE_M) >> (column & 6), word)
    return gl.where(word & (1 << (column & 25)) != 0, scores, -float("inf"))


@gluon.jit
def read_place(
    tasks: gl.tensor, task: gl.tensor, CONSUMER: gl.constexpr, TILE_M: gl.constexpr
) -> tuple:
    """Returns (batch, head, this consumer's first token), and the task's slot."""
    first = task_field(tasks, task, TASK_ROW) * TILE_M + CONSUMER * GROUP_ROWS
    place = (task_field(tasks, task, TASK_BATCH), task_field(tasks, task, TASK_HEAD), first)
    return place, task_field(tasks, task, TASK_SLOT)


@gluon.jit
def token_offsets(
    place: gl.tuple, seq_len: gl.tensor, heads: gl.tensor, LAYOUT: gl.constexpr
) -> gl.tensor:
    """Returns [64] offsets into a [batch, heads, padded tokens] tensor, such as the lse."""
    padded_length = gl.cdiv(seq_len, LARGEST_TILE) * LARGEST_TILE
    start = (place[0] * heads + place[1]).to(gl.int64) * padded_length + place[2]
    return start + gl.arange(0, GROUP_ROWS, LAYOUT)


@gluon.jit
def store_rows(descriptor: gl.tensor, place: gl.tuple, staging: gl.tensor, rows: gl.tensor) -> None:
    """Starts to copy `rows`, [64, PADDED_HEAD_SIZE], to `place` in global memory.

    The shared-memory buffer `staging` must be free. It stays in use until `tma.store_wait`.
    If it is half as wide as the rows, they pass through it in two parts.
    """
    WIDTH: gl.constexpr = staging.shape[3]
    parts = (rows.to(descriptor.dtype),)  # type: tuple
    if rows.shape[1] > WIDTH:
        parts = parts[0].reshape([GROUP_ROWS, 2, WIDTH]).permute((0, 2, 1)).split()
    for nth in gl.static_range(len(parts)):
        if nth > 0:
            tma.store_wait(0)
        matrix(staging).store(parts[nth])
        fence_async_shared()
        copy_out(descriptor, [place[0], place[1], place[2], nth * WIDTH], staging)


@gluon.jit
def store_slot(
    scratch: gl.tensor,
    slot: gl.tensor,
    rows: gl.tensor,
    CONSUMER: gl.constexpr,
    TILE_M: gl.constexpr,
) -> None:
    """Writes `rows`, [64, PADDED_HEAD_SIZE], to this consumer's part of a scratch slot."""
    PADDED_HEAD_SIZE: gl.constexpr = rows.shape[1]
    row = CONSUMER * GROUP_ROWS + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, rows.type.layout))
    feature = gl.arange(0, PADDED_HEAD_SIZE, gl.SliceLayout(0, rows.type.layout))
    start = scratch + slot.to(gl.int64) * (TILE_M * PADDED_HEAD_SIZE)
    gl.store(start + row[:, None] * PADDED_HEAD_SIZE + feature[None, :], rows)
