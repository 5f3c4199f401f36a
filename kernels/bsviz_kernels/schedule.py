"""Turns tiles into the tables that tell each program which tiles to compute.

A *visit* is one active tile. A *task* is a run of visits along one row of tiles, for one head of
one sample. A long row is split into several tasks. Each of them writes to a *slot* of scratch
memory, and a *merge* combines the row's slots. An empty row is a merge of no slots, which gives 0.
A *worker* is one of the programs that the GPU runs at the same time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray

from bsviz_kernels.tiles import FULL, Indices, PackedMasks, Tiles

Table = NDArray[np.int32]

NO_SLOT = -1
LARGEST_TILE = 128
MEMBER_SHIFT = 20

# Rows up to this many visits are never split: the merge would cost more than the split saves.
_MIN_SPLIT_LENGTH = 8
# A task starts at least this many of its own lengths before the launch is expected to end.
_HEAD_START = 2
# Pipelined kernels read past the current visit, so the table ends with these unused entries.
READ_AHEAD = 8
_UNUSED_VISITS = np.array([[0, FULL]] * READ_AHEAD, np.int32)


class TaskField(IntEnum):
    """The columns of `Schedule.tasks`."""

    BATCH = 0
    HEAD = 1
    """A query head or a pack of them, or a key head in the dK and dV pass."""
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
        """The token pairs that a launch multiplies, over all samples and the schedule's heads."""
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
    numbers = {members: number for number, members in enumerate(dict.fromkeys(heads))}
    masks, first_mask = mask_words(list(dict.fromkeys(chain.from_iterable(numbers))))
    visit_runs, part_starts, visit_count = [], [], 0
    for members in numbers:
        visits, starts = visit_table(members, first_mask)
        visit_runs.append(visits)
        part_starts.append(starts + visit_count)
        visit_count += len(visits)
    visit_runs.append(_UNUSED_VISITS)

    listed = np.array([numbers[members] for members in heads])
    distinct_head = listed.reshape(batch, -1) if per_sample else listed[None].repeat(batch, axis=0)
    tasks, merges = _tasks(np.array(part_starts), distinct_head, workers)
    costs = _costs(tasks)
    order, worker_starts = _long_tasks_early(costs, workers), np.zeros(1, np.int32)
    if persistent:
        by_worker, worker_starts = _assign_to_workers(costs.take(order), workers)
        order = order.take(by_worker)
    shape = heads[0][0].height, heads[0][0].width
    tasks = tasks.take(order, axis=0)
    return Schedule(*shape, tasks, np.concatenate(visit_runs), masks, merges, worker_starts)


def _lengths(tasks: Table) -> Indices:
    """The number of visits in each task."""
    return tasks[:, TaskField.END_VISIT] - tasks[:, TaskField.FIRST_VISIT]


def _table(entries: int, columns: dict[IntEnum, Indices | int]) -> Table:
    """Stacks one array per field into [entries, fields], in the order of the fields."""
    table = np.empty((entries, len(columns)), np.int32)
    for field, column in columns.items():
        table[:, field] = column
    return table


def _offsets(counts: Indices) -> Indices:
    """[runs + 1]: where each run starts and the last one ends, given the runs' lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


def mask_table(packed: PackedMasks) -> Table:
    """Converts masks to the layout of `Schedule.masks`."""
    if padding := -packed.shape[2] % 4:
        packed = np.pad(packed, [(0, 0), (0, 0), (0, padding)])
    # Rows go last so that threads holding neighbouring rows read neighbouring words.
    return np.ascontiguousarray(np.ascontiguousarray(packed).view("<i4").swapaxes(1, 2))


def mask_words(tile_sets: Sequence[Tiles]) -> tuple[Table, dict[Tiles, int]]:
    """Returns all masks in one table, and the index of each tile set's first mask."""
    words = mask_table(np.concatenate([tiles.masks for tiles in tile_sets]))
    firsts = accumulate((len(tiles.masks) for tiles in tile_sets), initial=0)
    return words, dict(zip(tile_sets, firsts, strict=False))


def visit_table(members: tuple[Tiles, ...], first_mask: dict[Tiles, int]) -> tuple[Table, Indices]:
    """Returns the members' visits, row by row, and [2 × rows + 1] offsets into them.

    Each row has two parts: first its full tiles, then its partial tiles.
    """
    parts = np.concatenate([2 * tiles.rows + (tiles.mask_ids != FULL) for tiles in members])
    visits = np.concatenate(
        [
            _table(
                len(tiles.rows),
                {
                    VisitField.TARGET: tiles.columns | member << MEMBER_SHIFT,
                    VisitField.MASK_ID: np.where(
                        tiles.mask_ids == FULL, FULL, tiles.mask_ids + first_mask[tiles]
                    ),
                },
            )
            for member, tiles in enumerate(members)
        ]
    )
    visits = visits.take(parts.argsort(kind="stable"), axis=0)
    return visits, _offsets(np.bincount(parts, minlength=2 * members[0].row_count))


def _tasks(part_starts: Indices, distinct_head: Indices, workers: int) -> tuple[Table, Table]:
    """Returns the tasks and the merges of all heads.

    `part_starts` is [distinct heads, 2 × rows + 1] visit offsets, and `distinct_head` is
    [batch, heads] indices into it. Heads run in turn, so that their keys stay in the L2 cache.
    """
    visit_count = int((part_starts[:, -1] - part_starts[:, 0])[distinct_head].sum())
    # A row is split only if it exceeds one worker's share, because the others would wait for it.
    tasks, merges = _distinct_tasks(part_starts, max(_MIN_SPLIT_LENGTH, visit_count // workers))
    tasks, task_counts = _for_each_head(tasks, distinct_head, len(part_starts))
    if len(merges):
        merges, _ = _for_each_head(merges, distinct_head, len(part_starts))
        slots = _offsets(merges[:, MergeField.END_SLOT] - merges[:, MergeField.FIRST_SLOT])
        merges[:, MergeField.FIRST_SLOT], merges[:, MergeField.END_SLOT] = slots[:-1], slots[1:]
        split = np.flatnonzero(tasks[:, TaskField.SLOT] != NO_SLOT)
        # Each head's slots follow those of the heads before it.
        first_slots = split.searchsorted(_offsets(task_counts)[:-1])
        tasks[split, TaskField.SLOT] += first_slots.repeat(task_counts)[split]
    return tasks, merges


def _distinct_tasks(part_starts: Indices, longest: int) -> tuple[Table, Table]:
    """Returns the tasks and the merges of each distinct head, whose index is in the HEAD field.

    A task has at most `longest` visits. The tasks of each head number their slots from 0.
    """
    row_count = part_starts.shape[1] // 2
    begins, first_masked = part_starts[:, :-1:2].ravel(), part_starts[:, 1::2].ravel()
    lengths = part_starts[:, 2::2].ravel() - begins
    head, row = np.divmod(np.arange(len(lengths)), row_count)
    parts = -(-lengths // longest)
    row_of_task = np.arange(len(parts)).repeat(parts)
    nth = np.arange(len(row_of_task)) - _offsets(parts)[row_of_task]
    begin = begins[row_of_task] + lengths[row_of_task] * nth // parts[row_of_task]
    end = begins[row_of_task] + lengths[row_of_task] * (nth + 1) // parts[row_of_task]

    merged = parts != 1
    slots = _offsets(parts * merged)
    first_slot = slots[:-1] - slots[head * row_count]
    merges = _table(
        len(parts),
        {
            MergeField.BATCH: 0,
            MergeField.HEAD: head,
            MergeField.ROW: row,
            MergeField.FIRST_SLOT: first_slot,
            MergeField.END_SLOT: first_slot + parts,
        },
    )
    tasks = _table(
        len(row_of_task),
        {
            TaskField.BATCH: 0,
            TaskField.HEAD: head[row_of_task],
            TaskField.ROW: row[row_of_task],
            TaskField.FIRST_VISIT: begin,
            TaskField.FIRST_MASKED_VISIT: first_masked[row_of_task].clip(begin, end),
            TaskField.END_VISIT: end,
            TaskField.SLOT: np.where(merged[row_of_task], first_slot[row_of_task] + nth, NO_SLOT),
        },
    )
    # In a head, long tasks go first.
    return tasks.take(np.lexsort((begin - end, head[row_of_task])), axis=0), merges[merged]


def _for_each_head(
    table: Table, distinct_head: Indices, distinct_count: int
) -> tuple[Table, Indices]:
    """Copies the tasks or merges of the distinct heads for each head of each sample in turn.

    Also returns [batch × heads]: how many entries each head got. Both kinds of table start with the
    BATCH and HEAD fields.
    """
    starts = table[:, TaskField.HEAD].searchsorted(np.arange(distinct_count + 1))
    runs = [table[start:end] for start, end in pairwise(starts.tolist())]
    copies = np.concatenate([table[:0], *(runs[each] for each in distinct_head.ravel().tolist())])
    counts = (starts[1:] - starts[:-1]).take(distinct_head.ravel())
    batch, head = np.divmod(np.arange(len(counts), dtype=np.int32), distinct_head.shape[1])
    copies[:, TaskField.BATCH] = batch.repeat(counts)
    copies[:, TaskField.HEAD] = head.repeat(counts)
    return copies, counts


def _costs(tasks: Table) -> Indices:
    # Starting and finishing a task costs about as much as one visit.
    return _lengths(tasks).astype(np.int64) + 1


def _long_tasks_early(costs: Indices, workers: int) -> Indices:
    """Returns [tasks]: the launch order. It moves forward each task that would otherwise still be
    running after all the others.
    """
    before = _offsets(costs)
    latest_starts = before[-1] / workers - _HEAD_START * costs
    return np.minimum(before[:-1] / workers, latest_starts).argsort(kind="stable")


def _assign_to_workers(costs: Indices, workers: int) -> tuple[Indices, Table]:
    """Gives each task in turn to the worker that would be free first, or the lowest of several.

    Returns [tasks] indices that group the tasks by worker, and [workers + 1] offsets into them.
    """
    workers = min(workers, len(costs))
    # Load and worker share one integer, so that one sort orders the workers by both.
    loads, steps = np.arange(workers, dtype=np.int64), costs * workers
    assigned, done, total = np.empty_like(steps), 0, len(steps)
    while done < total:
        # The next tasks go to the workers in the order in which they become free. That holds
        # until one of these tasks ends before the next worker is free.
        if total - done < workers:
            loads = loads[: total - done]
        ends = loads + steps[done : done + workers]
        count = int((np.minimum.accumulate(ends) < loads).argmax()) or len(loads)
        # The next round overwrites the entries past `count`.
        assigned[done : done + workers] = loads
        loads[:count] = ends[:count]
        loads.sort()
        done += count
    # numpy divides by a constant much faster than it takes a remainder.
    assigned -= assigned // max(workers, 1) * workers
    counts = np.bincount(assigned, minlength=workers)
    # numpy sorts 8-bit and 16-bit integers by radix, which is several times faster.
    by_worker = assigned.astype(np.min_scalar_type(workers)).argsort(kind="stable")
    return by_worker, _offsets(counts).astype(np.int32)
