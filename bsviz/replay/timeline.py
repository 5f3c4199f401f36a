"""Simulates how a GPU shares the forward pass's tasks among its multiprocessors.

The tasks and their order come from the tuned kernel's own schedule. Time is counted in *steps*, as
the schedule counts it: one for each tile, and one more to start and finish a task.
"""

from dataclasses import dataclass
from typing import NamedTuple

from bsviz.analysis.work.counts import work
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import layout_of
from bsviz.progress import Report, silent
from bsviz.replay import switches
from bsviz_kernels import tile_choice, tuning
from bsviz_kernels.schedule import Schedule, TaskField, build_schedule
from bsviz_kernels.tiles import TooManyTilesError, retile

H200 = tuning.Card(capability=90, shared_bytes=232_448, multiprocessors=132)
TOY_MULTIPROCESSORS = 8
_ELEMENT_BYTES = 2
_MOST_ROWS, _MOST_TILES = 2**14, 2**23


class Task(NamedTuple):
    head: int
    row: int
    tiles: int

    @property
    def steps(self) -> int:
        return self.tiles + 1


@dataclass(frozen=True)
class Simulation:
    longest_first: bool
    splits_rows: bool
    workers: list[list[Task]]
    """The tasks of each worker, which runs them one after another from step 0."""
    steps: int
    """When the last task ends."""
    idle_share: float
    """The share of all workers' time, up to that end, in which they have no task."""
    merged_rows: int


@dataclass(frozen=True)
class Timeline:
    seq_len: int
    tile: tuple[int, int]
    heads: int
    multiprocessors: int
    simulations: list[Simulation]
    """One for each setting of the two switches."""
    longest_first: bool = True
    splits_rows: bool = True
    """The view opens with its two switches set to `longest_first` and `splits_rows`."""

    def simulation(self, longest_first: bool, splits_rows: bool) -> Simulation:
        wanted = longest_first, splits_rows
        return next(s for s in self.simulations if (s.longest_first, s.splits_rows) == wanted)


def tasks_of(schedule: Schedule) -> list[Task]:
    heads, rows = schedule.tasks[:, [TaskField.HEAD, TaskField.ROW]].T.tolist()
    return list(map(Task, heads, rows, switches.tile_counts(schedule)))


def _simulate(usual: Schedule, count: int, setting: switches.Switches) -> Simulation:
    schedule = switches.switched(usual, setting)
    tasks = tasks_of(schedule)
    workers = [[tasks[at] for at in own] for own in switches.assign(schedule, count)]
    ends = [sum(task.steps for task in own) for own in workers]
    idle_share = 1 - sum(ends) / (max(ends) * count) if tasks else 1.0
    return Simulation(*setting, workers, max(ends), idle_share, switches.split_row_count(schedule))


def require_drawable(pattern: Pattern, heads: int, config: tuning.Config) -> None:
    if (rows := heads * -(-pattern.seq_len // config.tile_m)) > _MOST_ROWS:
        raise PatternError(
            f"In tiles of {config.tile_m} queries, the heads have {rows:,} rows in all, and the "
            f"timeline draws up to {_MOST_ROWS:,}. Use fewer heads or tokens."
        )
    if work(pattern).block_pairs > _MOST_TILES * config.tile_m * config.tile_n:
        raise PatternError(
            f"The timeline takes up to {_MOST_TILES:,} tiles per head. Use fewer tokens or a "
            "sparser pattern."
        )


def timeline(
    pattern: Pattern, on_h200: bool, heads: int, head_size: int, report: Report = silent
) -> Timeline:
    """The toy GPU has the H200's tiles, but few multiprocessors, and one worker on each."""
    shapes = tile_choice.Shapes(H200, _ELEMENT_BYTES, head_size, pattern.block_size)
    report(0, "Building the kernel's schedule")
    # The first check avoids laying out a pattern that is far too large.
    require_drawable(pattern, heads, shapes.configs(pattern.block_size).forward)
    try:
        blocks = layout_of(pattern).tiles()
        config = tile_choice.for_blocks(shapes, [blocks], heads).configs.forward
        require_drawable(pattern, heads, config)
        tile = config.tile_m, config.tile_n
        tiles = retile(blocks, *tile)
    except TooManyTilesError as error:
        raise PatternError(str(error)) from None
    multiprocessors = H200.multiprocessors if on_h200 else TOY_MULTIPROCESSORS
    workers = multiprocessors * (config.programs_per_sm if on_h200 else 1)
    schedule = build_schedule([(tiles,)] * heads, 1, workers)
    simulations = [_simulate(schedule, workers, setting) for setting in switches.EVERY_SETTING]
    return Timeline(pattern.seq_len, tile, heads, multiprocessors, simulations)
