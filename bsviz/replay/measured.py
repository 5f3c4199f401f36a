"""Turns the time stamps of a real launch into the lanes of a timeline."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsviz.replay.switches import Switches, split_row_count
from bsviz.replay.timeline import tasks_of
from bsviz_kernels.schedule import Schedule


class TimedTask(NamedTuple):
    head: int
    row: int
    tiles: int
    start: float
    end: float
    """Both are microseconds since the launch's first task started."""


class StampedLaunch(NamedTuple):
    switches: Switches
    schedule: Schedule
    stamps: NDArray[np.int64]
    """[tasks, 3]: each task's multiprocessor, and its start and end in nanoseconds."""


@dataclass(frozen=True)
class Launch:
    """The measured counterpart of a `Simulation`."""

    longest_first: bool
    splits_rows: bool
    workers: list[list[TimedTask]]
    """Worker w is on multiprocessor w % multiprocessors."""
    microseconds: float
    idle_share: float
    merged_rows: int


@dataclass(frozen=True)
class MeasuredTimeline:
    device: str
    seq_len: int
    tile: tuple[int, int]
    heads: int
    multiprocessors: int
    launches: list[Launch]
    longest_first: bool = True
    splits_rows: bool = True


def _lanes(launch: StampedLaunch, multiprocessors: int) -> list[list[list[TimedTask]]]:
    """[multiprocessors][lanes][tasks]. Tasks that ran at the same time get different lanes."""
    lanes: list[list[list[TimedTask]]] = [[] for _ in range(multiprocessors)]
    # The multiprocessors' ids need not be consecutive.
    places = np.unique(launch.stamps[:, 0], return_inverse=True)[1].tolist()
    times = (launch.stamps[:, 1:] - launch.stamps[:, 1].min()) / 1000
    tasks = tasks_of(launch.schedule)
    for at in np.lexsort(times.T[::-1]).tolist():
        task, own = TimedTask(*tasks[at], *times[at].tolist()), lanes[places[at]]
        if free := [lane for lane in own if lane[-1].end <= task.start]:
            max(free, key=lambda lane: lane[-1].end).append(task)
        else:
            own.append([task])
    return lanes


def arrange(stamped: list[StampedLaunch], multiprocessors: int, workers_each: int) -> list[Launch]:
    """`workers_each` is how many workers a multiprocessor is expected to hold. It counts only if
    there are too few tasks to fill the card and so to show the real number.
    """
    every = [_lanes(launch, multiprocessors) for launch in stamped]
    depth = max(len(own) for lanes in every for own in lanes)
    if all(len(launch.stamps) < multiprocessors * workers_each for launch in stamped):
        depth = max(depth, workers_each)
    launches = []
    for launch, lanes in zip(stamped, every, strict=True):
        workers = [own[nth] if nth < len(own) else [] for nth in range(depth) for own in lanes]
        end = max(tasks[-1].end for tasks in workers if tasks)
        busy = sum(task.end - task.start for tasks in workers for task in tasks)
        idle_share = 1 - busy / (end * len(workers)) if end else 1.0
        merged_rows = split_row_count(launch.schedule)
        launches.append(Launch(*launch.switches, workers, end, idle_share, merged_rows))
    return launches
