"""Turns tiles into the tables that a launch reads: who computes which row, and what it visits.

A *visit* is one active tile. A *task* is a run of visits along one row of tiles, for one head of
one batch entry. A long row is cut into several tasks; each writes to a *slot* of scratch memory,
and a *merge* joins the row's slots. A row with no visits is a merge of no slots, which gives zeros.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsviz_kernels.tiles import FULL, Indices, Tiles

Table = NDArray[np.int32]

NO_SLOT = -1
LARGEST_TILE = 128
MEMBER_SHIFT = 20
"""A visit's first number is `member << MEMBER_SHIFT | column`."""

# Cutting costs a round trip through scratch memory, which a shorter task would not earn back.
_SHORTEST_CUT = 8
# A task starts at least this many of its own lengths before the end.
_HEAD_START = 2
# Pipelined kernels read ahead of the visit in hand.
_READ_AHEAD = 8


@dataclass(frozen=True, eq=False)
class Schedule:
    height: int
    width: int
    tasks: Table
    """[tasks, 7]: batch, head, row, first visit, first masked visit, end visit, slot."""
    visits: Table
    """[visits + spare, 2]: member and column, mask id. Heads with one pattern share theirs."""
    masks: Table
    """[masks, ceil(width / 32), height]; column c is bit c % 32 of word c // 32."""
    merges: Table
    """[merges, 5]: batch, head, row, first slot, end slot."""
    worker_starts: Table
    """For a persistent kernel: worker w runs tasks[worker_starts[w] : worker_starts[w + 1]]."""

    @property
    def slot_count(self) -> int:
        return int(self.merges[-1, 4]) if len(self.merges) else 0

    @property
    def executed_pairs(self) -> int:
        """Summed over batch and heads."""
        visits = _lengths(self.tasks).sum(dtype=np.int64)
        return int(visits) * self.height * self.width

    @property
    def tables(self) -> tuple[Table, ...]:
        return self.tasks, self.visits, self.masks, self.merges, self.worker_starts

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables)


def build_schedule(
    heads: Sequence[tuple[Tiles, ...]], batch: int, workers: int, persistent: bool = False
) -> Schedule:
    """`heads` gives each head its *members*: the tile sets that its rows run through.

    A query head has one member. In the dK and dV pass a key head has one for each query head that
    shares it. `workers` is how many programs the GPU runs at once.
    """
    masks, first_mask = _mask_words(list(dict.fromkeys(sum(heads, ()))))
    visit_runs, part_starts, visit_count = [], {}, 0
    for members in dict.fromkeys(heads):
        visits, starts = _visits(members, first_mask)
        visit_runs.append(visits)
        part_starts[members] = starts + visit_count
        visit_count += len(visits)
    visit_runs.append(np.tile(np.array([0, FULL], np.int32), (_READ_AHEAD, 1)))

    starts = np.tile(np.stack([part_starts[members] for members in heads]), (batch, 1, 1))
    tasks, merges = _tasks(starts, workers)
    worker_starts = np.zeros(1, np.int32)
    if persistent:
        tasks, worker_starts = _deal(tasks, workers)
    shape = heads[0][0].height, heads[0][0].width
    return Schedule(*shape, tasks, np.concatenate(visit_runs), masks, merges, worker_starts)


def _lengths(tasks: Table) -> Indices:
    return tasks[:, 5] - tasks[:, 3]


def _mask_words(tile_sets: Sequence[Tiles]) -> tuple[Table, dict[Tiles, int]]:
    """All masks in one table, and where each tile set's begin."""
    packed = np.concatenate([tiles.masks for tiles in tile_sets])
    packed = np.pad(packed, [(0, 0), (0, 0), (0, -packed.shape[2] % 4)])
    # Rows go last so that threads holding neighbouring rows read neighbouring words.
    words = np.ascontiguousarray(packed.view("<i4").swapaxes(1, 2))
    firsts = np.cumsum([0, *(len(tiles.masks) for tiles in tile_sets)]).tolist()
    return words, dict(zip(tile_sets, firsts, strict=False))


def _visits(members: tuple[Tiles, ...], first_mask: dict[Tiles, int]) -> tuple[Table, Indices]:
    """The members' visits, row by row with full tiles first, and where each of those parts starts."""
    parts = np.concatenate([2 * tiles.rows + (tiles.mask_ids != FULL) for tiles in members])
    visits = np.concatenate(
        [
            np.column_stack(
                [
                    tiles.columns | member << MEMBER_SHIFT,
                    np.where(tiles.mask_ids == FULL, FULL, tiles.mask_ids + first_mask[tiles]),
                ]
            )
            for member, tiles in enumerate(members)
        ]
    )
    visits = visits[np.argsort(parts, kind="stable")]
    lengths = np.bincount(parts, minlength=2 * members[0].row_count)
    return visits.astype(np.int32, copy=False), np.r_[0, lengths.cumsum()]


def _tasks(part_starts: Indices, workers: int) -> tuple[Table, Table]:
    """From [batch, heads, 2 × rows + 1] visit offsets: the tasks in launch order, and the merges."""
    shape = part_starts[..., 1::2].shape
    begins, first_masked = part_starts[..., :-1:2].ravel(), part_starts[..., 1::2].ravel()
    lengths = part_starts[..., 2::2].ravel() - begins
    places = np.indices(shape).reshape(3, -1).T
    # A row is cut only if it is more than one worker's share, since the others would wait for it.
    longest = max(_SHORTEST_CUT, lengths.sum() // workers)
    parts = -(-lengths // longest)
    owner = np.repeat(np.arange(len(parts)), parts)
    nth = np.arange(len(owner)) - (parts.cumsum() - parts)[owner]
    begin = begins[owner] + lengths[owner] * nth // parts[owner]
    end = begins[owner] + lengths[owner] * (nth + 1) // parts[owner]

    cut = parts != 1
    slot = np.where(cut[owner], cut[owner].cumsum() - 1, NO_SLOT)
    end_slots = parts[cut].cumsum()
    merges = np.column_stack([places[cut], end_slots - parts[cut], end_slots])
    # Head by head, so that one head's keys stay in the L2 cache; within a head, longest first.
    order = np.lexsort((begin - end, owner // shape[-1]))
    middle = np.clip(first_masked[owner], begin, end)
    tasks = np.column_stack([places[owner], begin, middle, end, slot])[order]
    tasks = _long_tasks_early(np.ascontiguousarray(tasks, np.int32), workers)
    return tasks, np.ascontiguousarray(merges, np.int32)


def _costs(tasks: Table) -> Indices:
    # Starting and finishing a task costs about as much as one visit.
    return _lengths(tasks) + 1


def _long_tasks_early(tasks: Table, workers: int) -> Table:
    """Moves forward each task that would otherwise still be running after all the others."""
    costs = _costs(tasks)
    starts = (costs.cumsum() - costs) / workers
    latest_starts = costs.sum() / workers - _HEAD_START * costs
    return tasks[np.argsort(np.minimum(starts, latest_starts), kind="stable")]


def _deal(tasks: Table, workers: int) -> tuple[Table, Table]:
    """Hands each task in turn to the worker that would be free first."""
    workers = min(workers, len(tasks))
    # Load and worker share one integer, which the heap compares much faster than a pair.
    loads, dealt = list(range(workers)), []
    for cost in _costs(tasks).tolist():
        dealt.append(heapq.heapreplace(loads, loads[0] + cost * workers) % workers)
    starts = np.r_[0, np.bincount(np.array(dealt, int), minlength=workers).cumsum()].astype(
        np.int32
    )
    return tasks[np.argsort(dealt, kind="stable")], starts
