"""The time of dense attention within packed documents, by PyTorch's `varlen_attn`."""

from dataclasses import dataclass

import numpy as np

from bsviz.bench.calibration.records import Measurements
from bsviz.bench.records import Workload
from bsviz.pattern import Pattern
from bsviz.prediction.dense import TILE_SIDE


@dataclass(frozen=True)
class PackedConstants:
    """One head size's constants on one card. The kernel starts a program for each row of 128×128
    tiles, and for every document it starts as many as the longest document needs.
    """

    launch_us: float
    tile_us: float
    row_us: float
    """Starting and ending a row."""
    idle_us: float
    """A program that finds no row in its document."""
    tail: float
    """How long the last multiprocessor works after the mean one, as a share of the longest row."""


def time_us(
    pattern: Pattern, workload: Workload, constants: PackedConstants, card: Measurements
) -> float:
    rows = np.ceil(np.divide(pattern.document_lengths, TILE_SIDE))
    tiles = rows * (rows + 1) / 2 if pattern.causal else rows**2
    busy = tiles * constants.tile_us + rows * constants.row_us
    one_head = (busy + (rows.max() - rows) * constants.idle_us).sum()
    mean = workload.batch * workload.heads * one_head / card.card.multiprocessors
    longest = rows.max() * constants.tile_us + constants.row_us
    return float(constants.launch_us + max(longest, mean + constants.tail * longest))
