"""Reach results for charts, reduced to a size that can be cached and sent to the browser."""

from dataclasses import dataclass

import numpy as np

from bsviz.analysis.pooling import cell_size, pool
from bsviz.analysis.reach import local_hops
from bsviz.analysis.reach.gaps import Cause, Gap, gap_between
from bsviz.analysis.reach.graph import Graph, recent_graph
from bsviz.analysis.reach.search import NO_PATH, Hops, all_hops
from bsviz.analysis.reach.summary import Histogram, Reach, coverage, histogram_of, summarise
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.indices import Indices, slabs
from bsviz.pattern.stack import as_stack
from bsviz.progress import Report, silent

MOST_CELLS = 256
NO_PAIR, UNREACHABLE = 0, 2**16 - 1
_SEARCHING = "Finding shortest paths"


@dataclass(frozen=True, eq=False)
class HopMap:
    reach: Reach
    histogram: Histogram
    worst: Hops
    """[cells, cells]: the most hops of any pair in the cell, NO_PAIR or UNREACHABLE."""
    tokens_per_cell: int
    pooled: bool
    worst_pair: tuple[int, int] | None
    """(query token, key token) of a dense pair with no path, or else with the longest."""
    gap: Gap | None
    """Why `worst_pair` has no path, if it has none."""
    causal: bool
    """No layer lets a query attend a later key, so the pairs above the diagonal do not count."""

    @property
    def most_hops(self) -> int:
        return len(self.histogram) - 1

    def share_within(self, layers: int) -> float:
        return coverage(self.histogram, layers)

    def pairs_beyond(self, layers: int) -> int:
        """The dense pairs that need more layers than this, or have no path."""
        return int(self.histogram.sum() - self.histogram[1 : layers + 1].sum())


def _dense_pair_in(graph: Graph, query_node: int, key_node: int) -> tuple[int, int]:
    queries, keys = (graph.first[at] + np.arange(graph.tokens[at]) for at in (query_node, key_node))
    # The nearest tokens are in one document if any are.
    if query_node != key_node:
        return (
            (int(queries[0]), int(keys[-1]))
            if query_node > key_node
            else (int(queries[-1]), int(keys[0]))
        )
    key = int(keys[graph.is_dense(queries[1:], keys[:-1]).argmax()])
    return key + 1, key


def _local_hop_map(stack: Stack, histogram: Histogram) -> HopMap:
    """In windows and chunks, a cell's worst pair is the one whose tokens are farthest apart."""
    length, causal = stack.seq_len, stack.layers[0][0].causal
    size = cell_size(length, MOST_CELLS)
    firsts = np.arange(0, length, size)
    lasts = np.minimum(firsts + size, length) - 1
    depth = len(histogram) - 1

    def worst_towards(sign: int, keys: Indices, queries: Indices) -> Indices:
        hops = local_hops.between(stack, sign, keys, queries, depth)
        return np.where(hops > depth, UNREACHABLE, hops)

    worst = worst_towards(1, firsts, lasts)
    if not causal:
        worst = np.maximum(worst, worst_towards(-1, lasts[::-1], firsts[::-1])[::-1, ::-1])
    query_cell, key_cell = (0, -1) if worst[0, -1] > worst[-1, 0] else (-1, 0)
    query, key = query_cell % length, key_cell % length
    gap = None
    if histogram[NO_PATH]:
        gap = Gap(key, query, Cause.SEPARATE_GROUPS, count=local_hops.group_count(stack))
    reach = summarise(histogram, exact=True)
    return HopMap(reach, histogram, worst.astype(np.uint16), size, True, (query, key), gap, causal)


def hop_map(source: Pattern | Stack, report: Report = silent) -> HopMap:
    report(0, _SEARCHING)
    if local_hops.applies_to(stack := as_stack(source)):
        histogram = local_hops.histogram(stack)
        if len(histogram) < UNREACHABLE:
            return _local_hop_map(stack, histogram)
    graph = recent_graph(source)
    hops = all_hops(graph.layers, lambda fraction: report(0.1 + 0.8 * fraction, _SEARCHING))
    histogram = histogram_of(graph, hops)
    for rows in slabs(*hops.shape):
        hops[rows][hops[rows] == NO_PATH] = UNREACHABLE
        hops[rows] *= graph.dense(rows)
    pair = _dense_pair_in(graph, *divmod(int(hops.argmax()), graph.count)) if hops.any() else None
    gap = gap_between(graph, key=pair[1], query=pair[0]) if pair and histogram[NO_PATH] else None
    size = cell_size(graph.count, MOST_CELLS)
    reach, worst = summarise(histogram, graph.exact), pool(np.maximum, hops, size)
    return HopMap(
        reach, histogram, worst, size * graph.node_size, size > 1, pair, gap, graph.causal
    )
