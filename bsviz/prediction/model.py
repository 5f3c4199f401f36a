"""The time of the sparse forward pass, as a sum of terms."""

from dataclasses import dataclass

import numpy as np

from bsviz.bench.calibration.records import Measurements
from bsviz.prediction.demand import Demand

TERMS = {
    "launch": "Launching the kernel",
    "tiles": "Multiplying tiles",
    "masks": "Applying masks",
    "tasks": "Starting and ending tasks",
    "uneven": "Uneven work",
    "memory": "Waiting for memory",
    "merge": "Finishing split or empty rows",
}
# Arithmetic and memory traffic overlap, but not perfectly: together they take this norm of the two.
_OVERLAP_NORM = 3


@dataclass(frozen=True)
class Constants:
    """One kernel's constants on one card. Those of a tile, a mask and a task are microseconds of a
    fully occupied multiprocessor.
    """

    launch_us: float
    tile_us: float
    mask_us: float
    """What a partial tile takes more than a full one."""
    task_us: float
    workers_to_fill: float
    """How many workers it takes to occupy a multiprocessor. Fewer run no faster than this many."""
    merge_launch_us: float
    merge_gigabytes_a_second: float


def _with_memory_us(arithmetic_us: float, tensor_bytes: float, card: Measurements) -> float:
    """Tensors that are smaller than the L2 cache are partly there from the call before."""
    moved = tensor_bytes * min(1, tensor_bytes / card.l2_bytes)
    memory_us = moved / card.ceilings.gigabytes_a_second / 1000
    return float((arithmetic_us**_OVERLAP_NORM + memory_us**_OVERLAP_NORM) ** (1 / _OVERLAP_NORM))


def terms_us(asked: Demand, constants: Constants, card: Measurements) -> dict[str, float]:
    """Gives the microseconds of each of `TERMS`."""
    costs = np.array([constants.tile_us, constants.mask_us, constants.task_us])
    depth, multiprocessors, _ = asked.by_worker.shape
    even = asked.by_worker.sum((0, 1)) * costs / multiprocessors
    # The workers of a multiprocessor share it equally, and those that remain speed up as others end.
    stretches = np.diff(np.sort(asked.by_worker @ costs, axis=0), axis=0, prepend=0)
    sharing = np.maximum(np.arange(depth, 0, -1), min(constants.workers_to_fill, depth))
    busiest = float((sharing @ stretches).max())
    merge = (
        constants.merge_launch_us + asked.merge_bytes / constants.merge_gigabytes_a_second / 1000
    )
    values = (
        constants.launch_us,
        *even.tolist(),
        max(0.0, busiest - float(even.sum())),
        max(0.0, _with_memory_us(busiest, asked.tensor_bytes, card) - busiest),
        merge if asked.merge_bytes else 0.0,
    )
    return dict(zip(TERMS, values, strict=True))
