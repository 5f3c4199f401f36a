"""The time of the fastest dense SDPA back end, as `bsviz.bench.baselines` runs it."""

import itertools
import math
from dataclasses import dataclass

from bsviz.bench.calibration.records import Measurements
from bsviz.bench.records import Workload
from bsviz.pattern import Pattern

TILE_SIDE = 128
_MOST_CALLS = 1024


@dataclass(frozen=True)
class DenseConstants:
    """One head size's constants on one card. SDPA is taken to give each row of 128×128 tiles to one
    multiprocessor, or each half of a row if that is faster.
    """

    launch_us: float
    tile_us: float
    row_us: float
    """Starting and ending a row."""
    causal_tail: float
    """How long the last multiprocessor works after the mean one, as a share of the longest row."""
    half_row: float
    """The time of a row of half the height, as a share of a whole row's."""


def _call_us(
    tokens: int, heads: int, causal: bool, constants: DenseConstants, multiprocessors: int
) -> float:
    tiles, times = math.ceil(tokens / TILE_SIDE), []
    for height, share in ((TILE_SIDE, 1), (TILE_SIDE // 2, constants.half_row)):
        rounds = heads * math.ceil(tokens / height) / multiprocessors
        longest = share * (tiles * constants.tile_us + constants.row_us)
        if causal and rounds > 1:
            mean = share * ((tiles + 1) / 2 * constants.tile_us + constants.row_us)
            times.append(rounds * mean + constants.causal_tail * longest)
        else:
            times.append(math.ceil(rounds) * longest)
    return constants.launch_us + min(times)


def time_us(
    pattern: Pattern, workload: Workload, constants: DenseConstants, card: Measurements
) -> float:
    """Like the baseline, it takes the faster of one call, and of calls for each document."""
    heads, lengths = workload.batch * workload.heads, pattern.document_lengths

    def call_us(tokens: int, documents: int) -> float:
        sizes = tokens, heads * documents, pattern.causal
        return _call_us(*sizes, constants, card.card.multiprocessors)

    runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]
    if workload.group > 1:
        runs = [(length, 1) for length in lengths]
    whole = call_us(pattern.seq_len, 1)
    if len(runs) > _MOST_CALLS:
        return whole
    by_document = sum(itertools.starmap(call_us, runs))
    if len(runs) > 1:
        # The outputs are joined by a copy, and a run of equal documents is copied before its call.
        copied = 2 * workload.tensor_bytes(pattern.seq_len)
        copied += 6 * workload.tensor_bytes(sum(n * count for n, count in runs if count > 1))
        by_document += constants.launch_us + copied / card.ceilings.gigabytes_a_second / 1000
    return min(whole, by_document)
