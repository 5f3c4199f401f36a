"""All-pairs hop counts in a directed graph."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bsviz.pattern.indices import Indices, Mask, slabs

Hops = NDArray[np.uint16]
BitRows = NDArray[np.uint64]
Progress = Callable[[float], None]

NO_PATH = 0
# Rough nanoseconds for each step of the two searches, which only have to be right within a factor.
_NS_PER_WORD, _NS_PER_EDGE, _NS_PER_NODE = 3, 2, 60
_SOURCES_AT_A_TIME = 32


def all_hops(edges: Mask, progress: Progress = lambda fraction: None) -> Hops:
    """hops[i, j]: the fewest steps, one or more, from i to j along `edges[i, j]`, or NO_PATH.

    So hops[i, i] is the shortest cycle through i.
    """
    count, edge_count = len(edges), int(np.count_nonzero(edges))
    runs = _Runs(edges)
    depth = _depth_estimate(edges)
    rows_a_level = 2 * len(runs.first) + (runs.levels + 6) * count
    by_levels = depth * rows_a_level * (count / 64) * _NS_PER_WORD
    by_sources = count * (edge_count * _NS_PER_EDGE + count * _NS_PER_NODE)
    if by_levels <= by_sources:
        return _level_by_level(edges, runs, lambda level: progress(min(1, level / depth)))
    return _source_by_source(edges, progress)


def _depth_estimate(edges: Mask) -> int:
    deepest = 1
    for source in {0, len(edges) // 2, len(edges) - 1}:
        seen = np.zeros(len(edges), bool)
        frontier, depth = edges[source], 0
        while frontier.any():
            seen |= frontier
            frontier, depth = edges[frontier].any(axis=0) & ~seen, depth + 1
        deepest = max(deepest, depth)
    return deepest


def _source_by_source(edges: Mask, progress: Progress) -> Hops:
    """For deep, narrow graphs."""
    from scipy.sparse import csgraph, csr_array

    graph = csr_array(edges).astype(np.float64)
    hops = np.empty(edges.shape, np.uint16)
    # scipy holds the GIL throughout a call, so calls are kept short.
    for start in range(0, len(edges), _SOURCES_AT_A_TIME):
        sources = np.arange(start, min(start + _SOURCES_AT_A_TIME, len(edges)))
        distances = csgraph.dijkstra(graph, indices=sources)
        # A cycle is a path to a node with an edge back to the source, and that edge.
        cycles = np.where(edges[:, sources].T, distances, np.inf).min(axis=1) + 1
        distances[sources - start, sources] = cycles
        hops[sources] = np.where(np.isinf(distances), NO_PATH, distances)
        progress((sources[-1] + 1) / len(edges))
    return hops


class _Runs:
    """Each node's neighbours as runs of consecutive nodes, so that a window costs one run."""

    def __init__(self, edges: Mask) -> None:
        nodes, columns = np.nonzero(np.diff(edges, axis=1, prepend=False, append=False))
        self.node, self.first, end = nodes[::2], columns[::2], columns[1::2]
        # Two overlapping spans of 2^level nodes cover a run.
        self.level = np.frexp(end - self.first)[1] - 1
        self.second = end - (1 << self.level)
        self.levels = int(self.level.max(initial=0)) + 1

    def rounds(self, level: int) -> list[tuple[Indices, Indices, Indices]]:
        """The runs of one level as (nodes, first spans, second spans), no node twice in a round."""
        chosen = np.flatnonzero(self.level == level)
        nth = np.arange(len(chosen)) - np.searchsorted(self.node[chosen], self.node[chosen])
        groups = np.split(chosen[np.argsort(nth, kind="stable")], np.bincount(nth).cumsum()[:-1])
        return [(self.node[group], self.first[group], self.second[group]) for group in groups]


def _level_by_level(edges: Mask, runs: _Runs, on_level: Callable[[int], None]) -> Hops:
    """For shallow graphs: one breadth-first search for all sources, 64 targets to a word."""
    count = len(edges)
    rounds = [runs.rounds(level) for level in range(runs.levels)]
    packed = np.packbits(edges, axis=1, bitorder="little")
    frontier = np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)]).view(np.uint64)
    unseen = ~frontier
    # Plane b holds bit b of every hop count, so a level is recorded without unpacking it.
    planes: list[BitRows] = []
    depth = 0
    while frontier.any():
        depth += 1
        on_level(depth)
        if depth >> len(planes):
            planes.append(np.zeros_like(frontier))
        for bit, plane in enumerate(planes):
            if depth >> bit & 1:
                plane |= frontier
        spans, frontier = frontier, np.zeros_like(frontier)
        for level, level_rounds in enumerate(rounds):
            if level:
                spans = spans[: -(1 << level - 1)] | spans[1 << level - 1 :]
            for nodes, first, second in level_rounds:
                frontier[nodes] |= spans[first] | spans[second] if level else spans[first]
        frontier &= unseen
        unseen ^= frontier

    hops = np.zeros(edges.shape, np.uint16)
    for rows in slabs(count, count):
        for bit, plane in enumerate(planes):
            bits = np.unpackbits(plane[rows].view(np.uint8), axis=1, count=count, bitorder="little")
            hops[rows] |= bits.astype(np.uint16) << bit
    return hops
