"""A pattern's reach in the form that is drawn: small enough to cache and to send."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsviz.analysis.paths import NO_PATH, Hops
from bsviz.analysis.pooling import cell_size, pool
from bsviz.analysis.reach import Reach, hop_table, summarise
from bsviz.pattern import Pattern
from bsviz.pattern.indices import slabs
from bsviz.progress import Report, silent

MOST_CELLS = 256
NO_PAIR, UNREACHABLE = 0, 2**16 - 1


@dataclass(frozen=True, eq=False)
class HopMap:
    reach: Reach
    histogram: NDArray[np.int64]
    """Pairs by hop count, with the unreachable ones at index 0."""
    worst: Hops
    """[cells, cells]: the most hops of any pair in the cell, NO_PAIR or UNREACHABLE."""
    tokens_per_cell: int
    pooled: bool

    @property
    def most_hops(self) -> int:
        return len(self.histogram) - 1

    def share_within(self, layers: int) -> float:
        """Of all dense pairs, those that are joined within so many layers."""
        total = int(self.histogram.sum())
        return int(self.histogram[1 : layers + 1].sum()) / total if total else 1.0


def hop_map(pattern: Pattern, report: Report = silent) -> HopMap:
    report(0, "Finding shortest paths")
    table = hop_table(pattern, lambda fraction: report(0.9 * fraction, "Finding shortest paths"))
    histogram = table.histogram()
    marked = np.where(table.hops == NO_PATH, np.uint16(UNREACHABLE), table.hops)
    for rows in slabs(*marked.shape):
        marked[rows][table.pair_counts(rows) == 0] = NO_PAIR
    size = cell_size(len(marked), MOST_CELLS)
    worst = pool(np.maximum, marked, size)
    reach = summarise(histogram, table.exact)
    return HopMap(reach, histogram, worst, size * table.node_size, pooled=size > 1)
