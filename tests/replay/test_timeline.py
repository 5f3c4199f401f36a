from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

import bsviz
from bsviz.pattern.pattern import layout_of
from bsviz.replay import measured, switches
from bsviz.replay.timeline import H200, timeline
from bsviz_kernels import tuning
from bsviz_kernels.plan import Plan
from bsviz_kernels.schedule import TaskField, build_schedule
from specs import make, patterns, window

STRAGGLER = make(4096, 64, window(1), {"type": "global", "positions": [-1]})


def test_the_workers_get_the_tasks_that_the_hopper_kernel_gives_them():
    pattern = bsviz.preset("bigbird")
    plan = Plan([layout_of(pattern).tiles()] * 16, 1, 16, H200, tuning.choose(H200, 2, 64, 64))
    real = plan.schedule("forward")
    tasks = [
        (
            task[TaskField.HEAD],
            task[TaskField.ROW],
            task[TaskField.END_VISIT] - task[TaskField.FIRST_VISIT],
        )
        for task in real.tasks.tolist()
    ]
    simulation = timeline(pattern, True, 16, 64).simulation(True, True)
    starts = real.worker_starts
    assert simulation.workers == [tasks[a:b] for a, b in pairwise(starts)]
    assert simulation.merged_rows == len(real.merges) > 0


def test_a_long_row_holds_up_the_launch_until_it_is_started_first_and_split():
    found = timeline(STRAGGLER, False, 1, 64)
    in_order, first, split = (found.simulation(*each) for each in [(0, 0), (1, 0), (1, 1)])
    # The row of 64 tiles starts after 63 rows that cost 5 steps each, or 4 at the two ends.
    assert (in_order.steps, first.steps) == (35 + 65, 65)
    assert first.idle_share == pytest.approx(1 - (61 * 5 + 2 * 4 + 65) / (8 * 65))
    assert (first.merged_rows, split.merged_rows) == (0, 1)
    assert split.steps <= 50


@settings(max_examples=30)
@given(patterns(longest=200))
def test_every_setting_computes_each_active_tile_once(pattern):
    found = timeline(pattern, False, 2, 64)
    (height, width), expected = found.tile, Counter()
    rows, columns = pattern.token_mask().nonzero()
    for row, _ in set(zip(rows // height, columns // width, strict=True)):
        expected.update([(0, row), (1, row)])
    for simulation in found.simulations:
        tasks = [task for worker in simulation.workers for task in worker]
        assert (
            Counter((task.head, task.row) for task in tasks for _ in range(task.tiles)) == expected
        )
        assert 0 <= simulation.idle_share <= 1


def test_a_timeline_with_too_many_tasks_is_refused():
    with pytest.raises(bsviz.PatternError, match="fewer heads"):
        timeline(bsviz.preset("tridiagonal", 2**17), True, 16, 64)


def test_stamped_tasks_that_overlap_on_a_multiprocessor_get_different_lanes():
    tiles = layout_of(make(256, 64, window(0))).tiles()
    schedule, setting = build_schedule([(tiles,)], 1, 2), switches.EVERY_SETTING[0]
    # Multiprocessor 7 runs rows 0 and 2 at once, and then row 3. Multiprocessor 9 runs row 1.
    stamps = np.array([[7, 0, 2], [9, 0, 4], [7, 1, 3], [7, 2, 5]]) * [1, 1000, 1000]
    stamps[:, 1:] += 2**60
    (launch,) = measured.arrange([measured.StampedLaunch(setting, schedule, stamps)], 2, 1)
    lanes = [[(task.row, task.start, task.end) for task in tasks] for tasks in launch.workers]
    assert lanes == [[(0, 0, 2), (3, 2, 5)], [(1, 0, 4)], [(2, 1, 3)], []]
    assert (launch.microseconds, launch.idle_share) == (5, pytest.approx(1 - 11 / 20))
