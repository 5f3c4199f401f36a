"""Tunes FlexAttention's kernel options, so that bsviz is compared with its best time.

Worker processes compile the candidates in parallel. The candidates are then timed one at a time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bsviz.bench.records import CUT_SHORT, Timing, Workload
from bsviz.bench.suite.flex_job import FlexJob, Options, backward_tiles, forward_tiles
from bsviz.bench.suite.workers import MAX_WORKERS, Workers, rank
from bsviz.pattern import Pattern
from bsviz.progress import Report, within
from bsviz_kernels.tuning import tile_side

# For each block size, a list of "query tile, key tile, warps, stages, TMA". The lists hold PyTorch's
# default for Hopper at head size 128, some of its autotuner's choices, and the settings that were
# fastest for the bsviz kernel.
_FORWARD = {
    128: "128 64 8 3 0, 128 64 4 3 0, 128 64 4 2 0, 128 64 4 2 1, 128 128 8 2 0, 128 128 8 3 0, "
    "128 128 8 3 1, 64 64 4 3 0, 64 64 4 2 1, 64 64 4 3 1",
    64: "64 64 4 3 0, 64 64 4 2 0, 64 64 4 1 0, 64 64 4 3 1, 64 64 4 2 1",
    32: "32 32 2 3 0, 32 32 1 2 0, 32 32 1 3 0, 32 32 1 4 0, 32 32 1 3 1, 32 32 4 3 0",
    16: "16 16 1 3 0, 16 16 1 2 0, 16 16 1 3 1, 16 16 2 3 0",
}
# These options make assumptions that are false for some patterns. That is safe, because a
# candidate with a wrong result is not timed.
_SHORTCUTS = ("fwd_ROWS_GUARANTEED_SAFE", "fwd_PRESCALE_QK", "fwd_BLOCKS_ARE_CONTIGUOUS")
# "Inner tile, outer tile, warps, stages, TMA".
_BACKWARD = {
    128: "64 128 8 3 0, 64 64 4 3 0, 64 64 4 2 0, 32 64 4 3 0, 64 64 4 2 1",
    64: "64 64 4 3 0, 64 64 4 2 0, 32 64 4 3 0, 64 64 4 3 1",
    32: "32 32 2 3 0, 32 32 1 2 0, 32 32 1 3 0, 32 32 2 3 1, 32 32 4 2 0",
    16: "16 16 1 3 0, 16 16 1 1 0, 16 16 2 2 0",
}
# The tiles above need too much shared memory beyond head size 128. These lists start with PyTorch's
# defaults for head size 256, and are for blocks of 128.
_WIDE_FORWARD = "64 32 4 3 0, 64 64 4 2 0, 64 64 4 3 1, 128 32 8 3 0, 128 64 8 2 0, 128 64 8 2 1"
_WIDE_BACKWARD = "64 64 4 2 0, 64 64 8 2 0, 32 64 8 3 0, 32 64 4 2 0, 64 64 8 2 1"
_TENSORS_PER_WORKER = 12


class Result(NamedTuple):
    timing: Timing | str
    """The timing, or the reason that there is none."""
    options: Options


def _tile_settings(
    table: dict[int, str], wide: str, pattern: Pattern, workload: Workload
) -> list[list[int]]:
    side = tile_side(pattern.block_size)
    rows = wide if workload.head_size > 128 and side == 128 else table[side]
    return [list(map(int, row.split())) for row in rows.split(",")]


def _forward_options(pattern: Pattern, workload: Workload) -> list[Options]:
    settings = _tile_settings(_FORWARD, _WIDE_FORWARD, pattern, workload)
    return [forward_tiles(*each) for each in settings]


def _best(results: Iterable[Result]) -> Result:
    return min(results, key=lambda each: rank(each.timing))


def _shortcut_options(tried: list[Result]) -> list[Options]:
    """Adds the shortcuts to the best tiles with TMA, and to the best tiles without TMA.

    The slower of the two can become the faster with shortcuts.
    """
    safe, prescaled, contiguous = _SHORTCUTS
    choices = [safe], [prescaled], [safe, prescaled], [safe, contiguous], _SHORTCUTS
    best_tiles = [
        _best(each for each in tried if each.options["fwd_USE_TMA"] == tma).options
        for tma in (False, True)
    ]
    return [tiles | dict.fromkeys(names, True) for tiles in best_tiles for names in choices]


def _backward_options(pattern: Pattern, workload: Workload) -> list[Options]:
    settings = _tile_settings(_BACKWARD, _WIDE_BACKWARD, pattern, workload)
    return [backward_tiles(*each) for each in settings]


def workers_for(jobs: Sequence[tuple[Pattern, Workload]]) -> Workers:
    largest = max(workload.tensor_bytes(pattern.seq_len) for pattern, workload in jobs)
    return Workers([_TENSORS_PER_WORKER * largest] * MAX_WORKERS)


def flex_timings(
    jobs: Sequence[tuple[Pattern, Workload]], workers: Workers, report: Report
) -> list[Timing | str]:
    """Gives each job's best time, or the reason that it has none.

    Every job is tuned, because the best options at one length can be 16% slower at another.
    """
    tried: dict[tuple[Pattern, Workload], list[Result]] = {}

    def tune(
        groups: dict[tuple[Pattern, Workload], list[Options]], start: float, end: float
    ) -> None:
        candidates = [(job, options) for job, each in groups.items() for options in each]
        started = workers.start(FlexJob(*job, options) for job, options in candidates)
        timings = workers.results(started, within(report, start, end))
        for (job, options), timing in zip(candidates, timings, strict=True):
            tried.setdefault(job, []).append(Result(timing, options))

    def forward(job: tuple[Pattern, Workload]) -> tuple[Pattern, Workload]:
        return job[0], replace(job[1], backward=False)

    tune({forward(job): _forward_options(*job) for job in jobs}, 0, 0.3)
    tune({job: _shortcut_options(results) for job, results in tried.items()}, 0.3, 0.65)
    both = {
        job: [_best(tried[forward(job)]).options | more for more in _backward_options(*job)]
        for job in jobs
        if job[1].backward
    }
    tune(both, 0.65, 1)
    found = {job: _best(results).timing for job, results in tried.items()}
    return [CUT_SHORT if found[forward(job)] == CUT_SHORT else found[job] for job in jobs]
