"""Turns tiles into the tables that tell each program which tiles to compute.

A *visit* is one active tile. A *task* is a run of visits along one row of tiles, for one head of
one sample. A long row is split into several tasks. Each of them writes to a *slot* of scratch
memory, and a *merge* combines the row's slots. An empty row is a merge of no slots, which gives 0.
A *worker* is one of the programs that the GPU runs at the same time.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bsviz_kernels.tiles import FULL, Indices, Tiles

Table = NDArray[np.int32]

NO_SLOT = -1
LARGEST_TILE = 128
MEMBER_SHIFT = 20

# Rows up to this many visits are never split: the merge would cost more than the split saves.
_MIN_SPLIT_LENGTH = 8
# A task starts at least this many of its own lengths before the launch is expected to end.
_HEAD_START = 2
# Pipelined kernels read past the current visit, so the table ends with this many unused entries.
_READ_AHEAD = 8


class TaskField(IntEnum):
    """The columns of `Schedule.tasks`."""

    BATCH = 0
    HEAD = 1
    """A query head, or a key head in the dK and dV pass."""
    ROW = 2
    """The row of tiles."""
    FIRST_VISIT = 3
    FIRST_MASKED_VISIT = 4
    """The task's full tiles come before this visit, and its partial tiles start here."""
    END_VISIT = 5
    """The visit after the task's last."""
    SLOT = 6
    """Where the task writes its partial result, or NO_SLOT if it computes the whole row."""


class VisitField(IntEnum):
    """The columns of `Schedule.visits`."""

    TARGET = 0
    """`member << MEMBER_SHIFT | column`. `build_schedule` explains members."""
    MASK_ID = 1
    """An index into `Schedule.masks`, or FULL."""


class MergeField(IntEnum):
    """The columns of `Schedule.merges`."""

    BATCH = 0
    HEAD = 1
    ROW = 2
    FIRST_SLOT = 3
    END_SLOT = 4


@dataclass(frozen=True, eq=False)
class Schedule:
    tile_m: int
    tile_n: int
    tasks: Table
    """[tasks, TaskField], in launch order."""
    visits: Table
    """[visits, VisitField]. Heads that have the same pattern share their visits."""
    masks: Table
    """[masks, ceil(tile_n / 32), tile_m]; column c is bit c % 32 of word c // 32."""
    merges: Table
    """[merges, MergeField]."""
    worker_starts: Table
    """For a persistent kernel: worker w runs tasks[worker_starts[w] : worker_starts[w + 1]]."""

    @property
    def slot_count(self) -> int:
        return int(self.merges[-1, MergeField.END_SLOT]) if len(self.merges) else 0

    @property
    def executed_pairs(self) -> int:
        """The token pairs that a launch multiplies, over all samples and heads."""
        visits = _lengths(self.tasks).sum(dtype=np.int64)
        return int(visits) * self.tile_m * self.tile_n

    @property
    def tables(self) -> tuple[Table, ...]:
        return self.tasks, self.visits, self.masks, self.merges, self.worker_starts

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables)


def build_schedule(
    heads: Sequence[tuple[Tiles, ...]],
    batch: int,
    workers: int,
    persistent: bool = False,
    per_sample: bool = False,
) -> Schedule:
    """Builds the tables for one pass. `heads` lists the *members* of each head.

    A member is one query head's tiles. In the forward and dQ passes, a head has one member. In the
    dK and dV pass, a key head has one member for each query head that shares it.
    With `persistent`, each worker gets a fixed list of tasks. With `per_sample`, `heads` lists the
    heads of every sample in turn. Otherwise all samples have the same heads.
    """
    masks, first_mask = mask_words(list(dict.fromkeys(sum(heads, ()))))
    visit_runs, part_starts, visit_count = [], {}, 0
    for members in dict.fromkeys(heads):
        visits, starts = visit_table(members, first_mask)
        visit_runs.append(visits)
        part_starts[members] = starts + visit_count
        visit_count += len(visits)
    visit_runs.append(np.tile(np.array([0, FULL], np.int32), (_READ_AHEAD, 1)))

    starts = np.stack([part_starts[members] for members in heads])
    if per_sample:
        starts = starts.reshape(batch, -1, starts.shape[1])
    else:
        starts = np.tile(starts, (batch, 1, 1))
    tasks, merges = _tasks(starts, workers)
    worker_starts = np.zeros(1, np.int32)
    if persistent:
        tasks, worker_starts = _assign_to_workers(tasks, workers)
    shape = heads[0][0].height, heads[0][0].width
    return Schedule(*shape, tasks, np.concatenate(visit_runs), masks, merges, worker_starts)


def _lengths(tasks: Table) -> Indices:
    """The number of visits in each task."""
    return tasks[:, TaskField.END_VISIT] - tasks[:, TaskField.FIRST_VISIT]


def _table(columns: dict[IntEnum, Indices]) -> Table:
    """Stacks one array per field into [entries, fields], in the order of the fields."""
    return np.column_stack([columns[field] for field in sorted(columns)]).astype(np.int32)


def mask_words(tile_sets: Sequence[Tiles]) -> tuple[Table, dict[Tiles, int]]:
    """Returns all masks in one table, and the index of each tile set's first mask."""
    packed = np.concatenate([tiles.masks for tiles in tile_sets])
    packed = np.pad(packed, [(0, 0), (0, 0), (0, -packed.shape[2] % 4)])
    # Rows go last so that threads holding neighbouring rows read neighbouring words.
    words = np.ascontiguousarray(packed.view("<i4").swapaxes(1, 2))
    firsts = np.cumsum([0, *(len(tiles.masks) for tiles in tile_sets)]).tolist()
    return words, dict(zip(tile_sets, firsts, strict=False))


def visit_table(members: tuple[Tiles, ...], first_mask: dict[Tiles, int]) -> tuple[Table, Indices]:
    """Returns the members' visits, row by row, and [2 × rows + 1] offsets into them.

    Each row has two parts: first its full tiles, then its partial tiles.
    """
    parts = np.concatenate([2 * tiles.rows + (tiles.mask_ids != FULL) for tiles in members])
    visits = np.concatenate(
        [
            _table(
                {
                    VisitField.TARGET: tiles.columns | member << MEMBER_SHIFT,
                    VisitField.MASK_ID: np.where(
                        tiles.mask_ids == FULL, FULL, tiles.mask_ids + first_mask[tiles]
                    ),
                }
            )
            for member, tiles in enumerate(members)
        ]
    )
    visits = visits[np.argsort(parts, kind="stable")]
    lengths = np.bincount(parts, minlength=2 * members[0].row_count)
    return visits, np.r_[0, lengths.cumsum()]


def _tasks(part_starts: Indices, workers: int) -> tuple[Table, Table]:
    """Returns the tasks and the merges, given [batch, heads, 2 × rows + 1] visit offsets."""
    shape = part_starts[..., 1::2].shape
    begins, first_masked = part_starts[..., :-1:2].ravel(), part_starts[..., 1::2].ravel()
    lengths = part_starts[..., 2::2].ravel() - begins
    batch, head, row = np.indices(shape).reshape(3, -1)
    # A row is split only if it exceeds one worker's share, because the others would wait for it.
    longest = max(_MIN_SPLIT_LENGTH, lengths.sum() // workers)
    parts = -(-lengths // longest)
    row_of_task = np.repeat(np.arange(len(parts)), parts)
    nth = np.arange(len(row_of_task)) - (parts.cumsum() - parts)[row_of_task]
    begin = begins[row_of_task] + lengths[row_of_task] * nth // parts[row_of_task]
    end = begins[row_of_task] + lengths[row_of_task] * (nth + 1) // parts[row_of_task]

    merged = parts != 1
    end_slots = parts[merged].cumsum()
    merges = _table(
        {
            MergeField.BATCH: batch[merged],
            MergeField.HEAD: head[merged],
            MergeField.ROW: row[merged],
            MergeField.FIRST_SLOT: end_slots - parts[merged],
            MergeField.END_SLOT: end_slots,
        }
    )
    needs_slot = merged[row_of_task]
    tasks = _table(
        {
            TaskField.BATCH: batch[row_of_task],
            TaskField.HEAD: head[row_of_task],
            TaskField.ROW: row[row_of_task],
            TaskField.FIRST_VISIT: begin,
            TaskField.FIRST_MASKED_VISIT: np.clip(first_masked[row_of_task], begin, end),
            TaskField.END_VISIT: end,
            TaskField.SLOT: np.where(needs_slot, needs_slot.cumsum() - 1, NO_SLOT),
        }
    )
    # Heads run in turn, so that their keys stay in the L2 cache. In a head, long tasks go first.
    order = np.lexsort((begin - end, row_of_task // shape[-1]))
    return _long_tasks_early(tasks[order], workers), merges


def _costs(tasks: Table) -> Indices:
    # Starting and finishing a task costs about as much as one visit.
    return _lengths(tasks) + 1


def _long_tasks_early(tasks: Table, workers: int) -> Table:
    """Moves forward each task that would otherwise still be running after all the others."""
    costs = _costs(tasks)
    starts = (costs.cumsum() - costs) / workers
    latest_starts = costs.sum() / workers - _HEAD_START * costs
    return tasks[np.argsort(np.minimum(starts, latest_starts), kind="stable")]


def _assign_to_workers(tasks: Table, workers: int) -> tuple[Table, Table]:
    """Gives each task in turn to the worker that would be free first.

    Returns the tasks grouped by worker, and [workers + 1] offsets into them.
    """
    workers = min(workers, len(tasks))
    # Load and worker share one integer, which the heap compares much faster than a pair.
    loads, assigned = list(range(workers)), []
    for cost in _costs(tasks).tolist():
        assigned.append(heapq.heapreplace(loads, loads[0] + cost * workers) % workers)
    counts = np.bincount(np.array(assigned, int), minlength=workers)
    return tasks[np.argsort(assigned, kind="stable")], np.r_[0, counts.cumsum()].astype(np.int32)
