"""What one forward pass asks of a card, read from the kernel's real schedule."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsviz.bench.records import DTYPE_BYTES, Workload
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import layout_of
from bsviz_kernels.schedule import TaskField, build_schedule
from bsviz_kernels.tiles import retile
from bsviz_kernels.tuning import Card, Config

# With more tasks than this, only some of the heads are scheduled, and the counts are scaled up.
_MOST_TASKS = 2**16
_SLOT_ELEMENT_BYTES = 4


@dataclass(frozen=True)
class Demand:
    by_worker: NDArray[np.float64]
    """[workers on a multiprocessor, multiprocessors, 3]: tiles, masked tiles and tasks."""
    executed_pairs: int
    """For one head."""
    tensor_bytes: float
    """The output, and the parts of Q, K and V that some tile needs, once each."""
    merge_bytes: float
    """What the merge kernel reads and writes. It is 0 if no row is split or empty."""


def demand(pattern: Pattern, workload: Workload, card: Card, config: Config) -> Demand:
    tiles = retile(layout_of(pattern).tiles(), config.tile_m, config.tile_n)
    heads, workers = workload.batch * workload.heads, card.multiprocessors * config.programs_per_sm
    scheduled = min(heads, max(1, _MOST_TASKS // tiles.row_count))
    scale = heads / scheduled
    # A GPU starts each program when a worker is free, much as a persistent schedule assigns it.
    schedule = build_schedule([(tiles,)], scheduled, workers, persistent=True)
    tasks, starts = schedule.tasks.astype(np.int64), schedule.worker_starts
    ends = tasks[:, TaskField.END_VISIT]
    counts = [ends - tasks[:, TaskField.FIRST_VISIT], ends - tasks[:, TaskField.FIRST_MASKED_VISIT]]
    by_worker = np.zeros((workers, 3))
    if len(tasks):
        by_task = np.column_stack([*counts, np.ones(len(tasks))])
        by_worker[: len(starts) - 1] = scale * np.add.reduceat(by_task, starts[:-1])

    token_bytes = workload.head_size * DTYPE_BYTES[workload.dtype]
    queries = min(pattern.seq_len, int(np.count_nonzero(np.bincount(tiles.rows))) * config.tile_m)
    keys = min(pattern.seq_len, int(np.count_nonzero(np.bincount(tiles.columns))) * config.tile_n)
    row_bytes = schedule.slot_count * _SLOT_ELEMENT_BYTES * workload.head_size
    row_bytes += len(schedule.merges) * token_bytes
    return Demand(
        by_worker.reshape(config.programs_per_sm, card.multiprocessors, 3),
        tiles.pairs,
        tensor_bytes=heads * token_bytes * (pattern.seq_len + queries + 2 * keys / workload.group),
        merge_bytes=scale * row_bytes * config.tile_m,
    )
