"""How many layers information needs to get from one token to another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsviz.analysis.paths import NO_PATH, Hops, Progress, all_hops
from bsviz.analysis.work import work
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, positions, slabs
from bsviz.pattern.layout import dense_blocks
from bsviz.pattern.pattern import layout_of, require_pattern

MAX_EXACT_TOKENS = 8192
"""Past this length, a pattern that splits its blocks gets a lower bound in place of exact hops."""


@dataclass(frozen=True)
class Reach:
    """Over ordered dense pairs of different tokens. docs/definitions.md defines each field."""

    diameter: int | None
    unreachable_pairs: int | None
    mean_hops: float | None
    hops_exact: bool
    diameter_lower_bound: int | None


@dataclass(frozen=True, eq=False)
class HopTable:
    """Hops between nodes, each of which stands for `node_size` consecutive tokens."""

    pattern: Pattern
    node_size: int
    exact: bool
    hops: Hops
    """[query node, key node]; NO_PATH where there is none."""

    def pair_counts(self, rows: slice) -> Indices:
        """[rows, nodes]: how many dense pairs of different tokens each entry stands for."""
        pattern, size = self.pattern, self.node_size
        node = positions(len(self.hops)).astype(np.int64)
        first = node * size
        tokens = np.minimum(size, pattern.seq_len - first)
        counts = tokens[rows, None] * tokens * pattern.dense_allows(first[rows, None], first)
        within = tokens[rows] * (tokens[rows] - 1) // (2 if pattern.causal else 1)
        counts[node[rows] - rows.start, node[rows]] = within
        if not self.exact and pattern.documents:
            # A document may end inside a block. A bound needs only which entries hold a pair.
            counts = dense_blocks(pattern, rows).astype(np.int64)
            documents = pattern.document_of(first + tokens - 1) - pattern.document_of(first) + 1
            counts[node[rows] - rows.start, node[rows]] = (tokens > documents)[rows]
        return counts

    def histogram(self) -> NDArray[np.int64]:
        """Pairs by hop count, with the unreachable ones at NO_PATH."""
        pairs = np.zeros(int(self.hops.max()) + 1, np.int64)
        for rows in slabs(*self.hops.shape):
            weights = self.pair_counts(rows).ravel()
            pairs += np.bincount(self.hops[rows].ravel(), weights, len(pairs)).astype(np.int64)
        return pairs[: np.flatnonzero(pairs).max(initial=0) + 1]


def _blocks_are_whole(pattern: Pattern) -> bool:
    """Whether all tokens of a block have the same neighbours, apart from the causal triangle."""
    if any(end % pattern.block_size for end in np.cumsum(pattern.document_lengths[:-1])):
        return False
    if all(rule.unit == "blocks" for rule in pattern.rules):
        return True
    tokens = np.minimum(
        pattern.block_size, pattern.seq_len - positions(pattern.blocks) * pattern.block_size
    ).astype(np.int64)
    active = layout_of(pattern).active
    pairs = sum(int(tokens[rows] @ active[rows] @ tokens) for rows in slabs(*active.shape))
    if pattern.causal:
        pairs -= int((tokens * (tokens - 1) // 2)[active.diagonal()].sum())
    return pairs == work(pattern).allowed_pairs


def node_size(pattern: Pattern) -> tuple[int, bool]:
    """The tokens that one node of the pattern's graph stands for, and whether hops are exact."""
    if _blocks_are_whole(pattern):
        return pattern.block_size, True
    return (1, True) if pattern.seq_len <= MAX_EXACT_TOKENS else (pattern.block_size, False)


def hop_table(pattern: Pattern, progress: Progress = lambda fraction: None) -> HopTable:
    # The residual connection lets information wait at a token, so hops are shortest paths. Two
    # tokens of one block are joined by the shortest cycle through that block.
    size, exact = node_size(pattern)
    edges = pattern.block_mask() if size == pattern.block_size else pattern.token_mask()
    return HopTable(pattern, size, exact, all_hops(edges, progress))


def summarise(histogram: NDArray[np.int64], exact: bool) -> Reach:
    unreachable, reachable = int(histogram[NO_PATH]), int(histogram[1:].sum())
    diameter = None if unreachable else len(histogram) - 1
    if not exact:
        return Reach(None, None, None, hops_exact=False, diameter_lower_bound=diameter)
    total_hops = sum(hops * pairs for hops, pairs in enumerate(histogram.tolist()))
    mean = total_hops / reachable if reachable else None
    return Reach(diameter, unreachable, mean, hops_exact=True, diameter_lower_bound=diameter)


def reach(pattern: Pattern) -> Reach:
    """The pattern's diameter, mean hops and unreachable pairs."""
    table = hop_table(require_pattern(pattern))
    return summarise(table.histogram(), table.exact)
