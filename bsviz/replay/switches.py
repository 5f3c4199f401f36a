"""The forward schedule with longest-first ordering or row splitting switched off.

The simulated and the measured timeline both run these schedules.
"""

import heapq
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bsviz_kernels.schedule import NO_SLOT, MergeField, Schedule, TaskField


class Switches(NamedTuple):
    longest_first: bool
    splits_rows: bool


EVERY_SETTING = [Switches(*each) for each in itertools.product((True, False), repeat=2)]
_ROW_FIELDS = [TaskField.BATCH, TaskField.HEAD, TaskField.ROW]


def _with_whole_rows(schedule: Schedule) -> Schedule:
    """Joins the parts of each split row. The row takes the place of its first part."""
    parts = schedule.tasks
    _, firsts, row_of_part = np.unique(
        parts[:, _ROW_FIELDS], axis=0, return_index=True, return_inverse=True
    )
    rows, row_of_part = parts[firsts], row_of_part.ravel()
    np.minimum.at(rows[:, TaskField.FIRST_VISIT], row_of_part, parts[:, TaskField.FIRST_VISIT])
    np.maximum.at(rows[:, TaskField.END_VISIT], row_of_part, parts[:, TaskField.END_VISIT])
    full_tiles = parts[:, TaskField.FIRST_MASKED_VISIT] - parts[:, TaskField.FIRST_VISIT]
    rows[:, TaskField.FIRST_MASKED_VISIT] = rows[:, TaskField.FIRST_VISIT]
    np.add.at(rows[:, TaskField.FIRST_MASKED_VISIT], row_of_part, full_tiles)
    rows[:, TaskField.SLOT] = NO_SLOT
    # The merges of no slots stay, because they write the empty rows.
    merges = schedule.merges
    empty = merges[merges[:, MergeField.FIRST_SLOT] == merges[:, MergeField.END_SLOT]]
    empty[:, [MergeField.FIRST_SLOT, MergeField.END_SLOT]] = 0
    return replace(schedule, tasks=rows[firsts.argsort()], merges=empty)


def switched(schedule: Schedule, switches: Switches) -> Schedule:
    """`schedule` must be in launch order, and not yet assigned to workers."""
    if not switches.splits_rows:
        schedule = _with_whole_rows(schedule)
    if not switches.longest_first:
        keys = schedule.tasks[:, [*_ROW_FIELDS, TaskField.FIRST_VISIT]]
        schedule = replace(schedule, tasks=schedule.tasks[np.lexsort(keys.T[::-1])])
    return schedule


def tile_counts(schedule: Schedule) -> list[int]:
    """The number of tiles in each task."""
    tasks = schedule.tasks
    counts: list[int] = (tasks[:, TaskField.END_VISIT] - tasks[:, TaskField.FIRST_VISIT]).tolist()
    return counts


def split_row_count(schedule: Schedule) -> int:
    merges = schedule.merges
    return int((merges[:, MergeField.FIRST_SLOT] < merges[:, MergeField.END_SLOT]).sum())


def assign(schedule: Schedule, count: int) -> list[list[int]]:
    """Gives each task in turn to the worker that is free first, if a tile takes one step and a task
    one more. Returns the indices of each worker's tasks.
    """
    workers: list[list[int]] = [[] for _ in range(count)]
    free_at = [(0, worker) for worker in range(count)]
    for task, tiles in enumerate(tile_counts(schedule)):
        time, worker = free_at[0]
        workers[worker].append(task)
        heapq.heapreplace(free_at, (time + tiles + 1, worker))
    return workers


def for_persistent_kernel(schedule: Schedule, count: int) -> Schedule:
    """Gives each of up to `count` workers a fixed list of tasks."""
    workers = [tasks for tasks in assign(schedule, count) if tasks]
    starts = np.cumsum([0, *map(len, workers)], dtype=np.int32)
    tasks = schedule.tasks[list(itertools.chain.from_iterable(workers))]
    return replace(schedule, tasks=tasks, worker_starts=starts)
