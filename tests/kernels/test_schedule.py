import subprocess
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import bsviz
from bsviz.pattern.pattern import layout_of
from bsviz_kernels.schedule import NO_SLOT, MergeField, TaskField, build_schedule
from bsviz_kernels.tiles import FULL
from specs import make, patterns, window


@given(patterns(longest=200, sizes=(4, 8)), st.integers(1, 200), st.booleans())
def test_every_tile_is_visited_once_and_every_row_is_written_once(pattern, workers, persistent):
    tiles = layout_of(pattern).tiles()
    schedule = build_schedule([(tiles,)] * 2, 2, workers, persistent)
    tasks = schedule.tasks
    visited, written, slots = Counter(), Counter(), {}
    for batch, head, row, first, first_masked, end, slot in tasks.tolist():
        visited.update((batch, head, row, column) for column in schedule.visits[first:end, 0])
        assert (schedule.visits[first:first_masked, 1] == FULL).all()
        assert (schedule.visits[first_masked:end, 1] != FULL).all()
        if slot == NO_SLOT:
            written[batch, head, row] += 1
        else:
            slots[slot] = batch, head, row
    for *place, first, end in schedule.merges.tolist():
        assert {slots.pop(slot) for slot in range(first, end)} <= {tuple(place)}
        written[tuple(place)] += 1
    active = np.argwhere(pattern.block_mask()).tolist()
    assert visited == Counter((*head, *tile) for head in np.ndindex(2, 2) for tile in active)
    assert written == Counter(np.ndindex(2, 2, pattern.blocks))
    assert not slots
    assert schedule.executed_pairs == 4 * bsviz.work(pattern).block_pairs


GLOBAL = {"type": "global", "positions": [0, -1]}
# These have split rows, empty rows, rows of many lengths, and no tiles at all.
DIFFERENT_HEADS = [
    layout_of(pattern).tiles()
    for pattern in (
        make(320, 4, window(1), GLOBAL),
        make(320, 4, GLOBAL | {"direction": "rows"}),
        make(320, 4, {"type": "dense"}, causal=True, documents=[37, 150, 2, 131]),
        make(320, 4),
    )
]
six_heads = st.lists(st.sampled_from(DIFFERENT_HEADS), min_size=6, max_size=6)


@given(six_heads, st.integers(1, 300), st.booleans())
def test_each_head_of_each_sample_gets_its_own_tiles_and_slots(heads, workers, persistent):
    schedule = build_schedule([(tiles,) for tiles in heads], 2, workers, persistent, True)
    visited, written, slots = Counter(), Counter(), {}
    for batch, head, row, first, _, end, slot in schedule.tasks.tolist():
        columns = schedule.visits[first:end, 0].tolist()
        visited.update((3 * batch + head, row, column) for column in columns)
        if slot == NO_SLOT:
            written[batch, head, row] += 1
        else:
            assert slot not in slots
            slots[slot] = batch, head, row
    assert sorted(slots) == list(range(schedule.slot_count))
    for *place, first, end in schedule.merges.tolist():
        assert {slots.pop(slot) for slot in range(first, end)} <= {tuple(place)}
        written[tuple(place)] += 1
    assert not slots
    assert written == Counter(np.ndindex(2, 3, 80))
    assert visited == Counter(
        (number, *tile)
        for number, tiles in enumerate(heads)
        for tile in zip(tiles.rows.tolist(), tiles.columns.tolist(), strict=True)
    )


@given(six_heads, st.integers(1, 300))
def test_each_task_goes_to_the_worker_that_is_free_first(tiles, workers):
    heads = [(each,) for each in tiles]
    in_order = build_schedule(heads, 1, workers).tasks.tolist()
    expected = [[] for _ in range(min(workers, len(in_order)))]
    loads = [0] * len(expected)
    for task in in_order:
        worker = loads.index(min(loads))
        expected[worker].append(task)
        loads[worker] += task[TaskField.END_VISIT] - task[TaskField.FIRST_VISIT] + 1
    schedule = build_schedule(heads, 1, workers, persistent=True)
    found = [schedule.tasks[start:end].tolist() for start, end in pairwise(schedule.worker_starts)]
    assert found == expected


def test_an_empty_batch_has_no_tasks():
    schedule = build_schedule([(tiles,) for tiles in DIFFERENT_HEADS], 0, 8, persistent=True)
    assert (len(schedule.tasks), len(schedule.merges)) == (0, 0)


def test_only_the_global_rows_are_split():
    tiles = layout_of(bsviz.preset("bigbird", 16_384)).tiles()
    schedule = build_schedule([(tiles,)] * 16, 1, workers=528)
    assert set(schedule.merges[:, MergeField.ROW]) == {0, 255}
    lengths = schedule.tasks[:, TaskField.END_VISIT] - schedule.tasks[:, TaskField.FIRST_VISIT]
    assert lengths.max() <= 2542 * 16 / 528


def test_schedules_records_and_the_shell_need_neither_torch_nor_triton():
    program = "import sys, bsviz_kernels.schedule, bsviz.bench.records, bsviz.ui.shell.main"
    program += "; print({'torch', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
