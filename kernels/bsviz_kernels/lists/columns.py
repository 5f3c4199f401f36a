"""Transposes lists on the device, and shares the columns out as tasks for dK and dV.

A *column* is one tile of keys of one key head of one sample. The host never reads a result, so each
table has the largest size that it could need. Unused tasks and merges point past the last key, and
so write nothing.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule
from bsviz_kernels.reused_kernel import ReusedKernel
from bsviz_kernels.schedule import READ_AHEAD, MergeField, TaskField
from bsviz_kernels.tables import (
    MERGE_BATCH,
    MERGE_END_SLOT,
    MERGE_FIELDS,
    MERGE_FIRST_SLOT,
    MERGE_HEAD,
    MERGE_ROW,
    NO_SLOT,
    write_task,
)
from bsviz_kernels.tuning import ceil_div

TASKS_PER_PROGRAM = tl.constexpr(128)
# Tasks are started longest first, but only by this many classes of length. Inside a class the heads
# still run in turn, which keeps their queries in the L2 cache.
LENGTH_CLASSES = tl.constexpr(4)


class Entries(NamedTuple):
    """One entry for each visit of the dK and dV pass. In a column, entries keep their order."""

    sort_keys: Tensor
    """[entries]: 2 × column, plus 1 if the tile has a mask. It is 2 × columns for an unused one."""
    visits: Tensor
    """[entries, VisitField]"""


@triton.jit(
    do_not_specialize=["column_count", "key_heads", "key_tiles", "boundaries", "shortest_split"]
)
def write_column_tasks(
    sort_keys: tl.tensor,
    starts: tl.tensor,
    tasks: tl.tensor,
    priorities: tl.tensor,
    merges: tl.tensor,
    column_count: tl.int32,
    key_heads: tl.int32,
    key_tiles: tl.int32,
    boundaries: tl.int32,
    shortest_split: tl.int32,
) -> None:
    """Writes the tasks and merges. `sort_keys` is sorted, and `starts` gives where each value starts.

    A task has at most `longest` entries. There is a *boundary* at each multiple of that length in the
    sorted entries, so a longer column holds at least one. Each boundary reserves two tasks and two
    scratch slots, which is enough to split its column. So all columns can be split independently.
    After those tasks, each column has one that is used if the column is not split.
    """
    task = tl.program_id(0) * TASKS_PER_PROGRAM + tl.arange(0, TASKS_PER_PROGRAM)
    total = tl.load(starts + 2 * column_count)
    longest = tl.maximum(tl.cdiv(total, boundaries), shortest_split)
    is_of_boundary, boundary = task < 2 * boundaries, task // 2
    key_at_boundary = tl.load(
        sort_keys + boundary * longest,
        is_of_boundary & (boundary * longest < total),
        2 * column_count,
    )
    column = tl.where(is_of_boundary, key_at_boundary // 2, task - 2 * boundaries)
    exists = column < column_count
    begin = tl.load(starts + 2 * column, exists, other=0)
    first_masked = tl.load(starts + 2 * column + 1, exists, other=0)
    length = tl.load(starts + 2 * column + 2, exists, other=0) - begin

    count = tl.maximum(tl.cdiv(length, longest), 1)
    first_slot = 2 * tl.cdiv(begin, longest)
    nth = tl.where(is_of_boundary, task - first_slot, 0)
    is_used = exists & (is_of_boundary == (count > 1)) & (nth < count)
    first = tl.where(is_used, begin + nth * (length // count) + tl.minimum(nth, length % count), 0)
    end = tl.where(is_used, first + length // count + (nth < length % count).to(tl.int32), 0)
    head_id = tl.where(is_used, column // key_tiles, 0)
    sample, head = head_id // key_heads, head_id % key_heads
    row = tl.where(is_used, column % key_tiles, key_tiles)
    bounds = (first, tl.minimum(tl.maximum(first_masked, first), end), end)
    in_table = task < 2 * boundaries + column_count
    write_task(
        tasks,
        task,
        (sample, head, row),
        bounds,
        tl.where(is_used & is_of_boundary, task, NO_SLOT),
        in_table,
    )
    tl.store(
        priorities + task,
        (-((end - first) * LENGTH_CLASSES // longest)).to(tl.int8),
        in_table,
    )

    merge, writes_merge = merges + MERGE_FIELDS * boundary, is_of_boundary & (task % 2 == 0)
    is_merged = is_used & (nth == 0)
    tl.store(merge + MERGE_BATCH, sample, writes_merge)
    tl.store(merge + MERGE_HEAD, head, writes_merge)
    tl.store(merge + MERGE_ROW, tl.where(is_merged, row, key_tiles), writes_merge)
    tl.store(merge + MERGE_FIRST_SLOT, task, writes_merge)
    tl.store(merge + MERGE_END_SLOT, task + tl.where(is_merged, count, 0), writes_merge)


_write_column_tasks = ReusedKernel(write_column_tasks)


def column_schedule(
    entries: Entries,
    columns: tuple[int, int, int],
    masks: Tensor | None,
    workers: int,
    shortest_split: int,
) -> DeviceSchedule:
    """Sorts the entries by column and makes one task for each, or several for a long column.

    So a block that nearly every query chooses is shared by many programs. `columns` is (batch, key
    heads, key tiles). A column of at most `shortest_split` entries is never split.
    """
    column_count, device = math.prod(columns), entries.sort_keys.device
    sort_keys, order = entries.sort_keys.sort(stable=True)
    visits = sort_keys.new_empty(len(sort_keys) + READ_AHEAD, 2)
    # One 64-bit element for each visit is copied much faster than a row of two.
    torch.index_select(
        entries.visits.view(torch.int64)[:, 0],
        0,
        order,
        out=visits.view(torch.int64)[: len(sort_keys), 0],
    )
    boundaries = min(2 * workers, ceil_div(len(sort_keys), shortest_split))
    task_count = 2 * boundaries + column_count
    numbers = torch.arange(task_count + column_count + 1, dtype=torch.int32, device=device)
    starts = torch.searchsorted(sort_keys, numbers[: 2 * column_count + 1], out_int32=True)

    tasks, merges = (
        sort_keys.new_empty(task_count, len(TaskField)),
        sort_keys.new_empty(boundaries, len(MergeField)),
    )
    priorities = sort_keys.new_empty(task_count, dtype=torch.int8)
    grid = ceil_div(task_count, TASKS_PER_PROGRAM.value), 1
    _write_column_tasks.launch(
        device,
        grid,
        sort_keys,
        starts,
        tasks,
        priorities,
        merges,
        column_count,
        *columns[1:],
        boundaries,
        shortest_split,
    )
    tasks, no_scratch = (
        tasks[priorities.argsort(stable=True)],
        sort_keys.new_empty(0, dtype=torch.float32),
    )
    # Each task is a program of its own, so the GPU itself gives the next one to a free worker.
    return DeviceSchedule(
        tasks, visits, masks, merges, numbers[: task_count + 1], 2 * boundaries, no_scratch
    )
