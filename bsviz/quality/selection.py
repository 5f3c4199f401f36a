"""Patterns chosen from the content of Q and K, and fixed ones, all with the same number of blocks.

These only approximate the published methods. MoBA chooses blocks per query token, and this module
per query block. The Reformer and the Routing Transformer are trained so that a token's query and
key fall in the same group. This module has no training, and groups tokens by the sum of the two.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bsviz.analysis.pooling import pool
from bsviz.bench.records import Timing, Workload
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, Mask, positions
from bsviz.quality.records import Floats

_ROUNDS = 25


@dataclass(frozen=True)
class Budget:
    """The number of blocks that every compared pattern may use."""

    seq_len: int
    block_size: int
    causal: bool
    per_row: int

    @property
    def blocks(self) -> int:
        return -(-self.seq_len // self.block_size)

    @property
    def total(self) -> int:
        """The blocks in all rows. In a causal pattern the first rows have fewer than `per_row`."""
        available = (
            np.arange(1, self.blocks + 1) if self.causal else np.full(self.blocks, self.blocks)
        )
        return int(np.minimum(available, self.per_row).sum())

    @property
    def share(self) -> float:
        """`total` divided by the blocks of dense attention."""
        return self.total / replace(self, per_row=self.blocks).total

    @property
    def dense(self) -> Mask:
        return np.tri(self.seq_len, k=0 if self.causal else self.seq_len, dtype=bool)


@dataclass(frozen=True)
class ChoiceCost:
    """The forward times of the top-k method's two calls, and of dense attention."""

    budget: Budget
    workload: Workload
    device: str
    choosing: Timing
    attending: Timing
    dense: Timing

    @property
    def total_ms(self) -> float:
        return self.choosing.median_ms + self.attending.median_ms


@dataclass(frozen=True, eq=False)
class Selection:
    pattern: Pattern
    """The pattern over the reordered tokens, where it is block-sparse."""
    order: Indices
    """[tokens]: the original index of the token at each reordered position."""

    @property
    def is_sorted(self) -> bool:
        return self.pattern.metadata is not None

    def token_mask(self) -> Mask:
        """The [tokens, tokens] mask, with the tokens in their original order."""
        places = np.argsort(self.order)
        return self.pattern.token_mask()[places[:, None], places]


def _choose(priority: Floats, possible: Mask, total: int) -> Mask:
    """Chooses `total` blocks: each row's diagonal block, then each row's best, second best and so
    on.

    `priority`, `possible` and the result are [blocks, blocks].
    """
    index = positions(len(priority))
    priority = np.where(index[:, None] == index, np.inf, np.where(possible, priority, -np.inf))
    ranks = np.lexsort((abs(index[:, None] - index), -priority), axis=1).argsort(axis=1)
    best = np.lexsort((-priority.ravel(), ranks.ravel(), ~possible.ravel()))[:total]
    return np.isin(np.arange(priority.size), best).reshape(priority.shape) & possible


def by_priority(name: str, priority: Floats, budget: Budget) -> Selection:
    """Keeps each row's blocks with the highest `priority`, which is [blocks, blocks]."""
    chosen = _choose(priority, pool(np.logical_or, budget.dense, budget.block_size), budget.total)
    return of_blocks(name, chosen, budget)


def of_blocks(name: str, chosen: Mask, budget: Budget) -> Selection:
    """`chosen` is [blocks, blocks]."""
    pattern = Pattern.from_mask(
        chosen, budget.block_size, seq_len=budget.seq_len, causal=budget.causal
    )
    return Selection(pattern.replace(name=name), positions(budget.seq_len))


def by_groups(name: str, groups: Indices, budget: Budget) -> Selection:
    """Sorts the tokens by group, and keeps the blocks with the most pairs from the same group.

    `groups` is [tokens]: the group of each token.
    """
    order, size = np.argsort(groups, kind="stable"), budget.block_size
    dense = budget.dense[order[:, None], order]
    together = pool(np.add, dense & (groups[order, None] == groups[order]), size, np.float64)
    chosen = _choose(together, pool(np.logical_or, dense, size), budget.total)
    # After sorting, the causal mask is no longer a triangle, so it is stored token by token.
    block = positions(budget.seq_len) // size
    pattern = Pattern.from_mask(chosen[block[:, None], block] & dense, size, unit="tokens")
    return Selection(pattern.replace(name=name, metadata={"token_order": order.tolist()}), order)


def directions(queries: Floats, keys: Floats) -> Floats:
    """One unit vector per token. The inputs and the result are [tokens, head size].

    The mean is subtracted first. Otherwise all vectors would point in nearly the same direction.
    """

    def unit(rows: Floats) -> Floats:
        rows = rows - rows.mean(axis=0)
        scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return scaled

    return unit(unit(queries) + unit(keys))


def hash_buckets(points: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Angular LSH: gives [tokens] buckets for [tokens, head size] points.

    A point's bucket is the nearest of some random directions and their opposites.
    """
    along = points @ rng.normal(size=(points.shape[1], -(-count // 2)))
    buckets: Indices = np.hstack([along, -along]).argmax(axis=1)
    return buckets


def clusters(points: Floats, count: int, rng: np.random.Generator) -> Indices:
    """k-means: gives [tokens] cluster numbers for [tokens, head size] points."""
    from scipy.cluster.vq import kmeans, vq

    centres, _ = kmeans(points, min(count, len(points)), _ROUNDS, seed=rng)
    labels: Indices = vq(points, centres)[0]
    return labels


GROUPINGS: dict[str, Callable[[Floats, int, np.random.Generator], Indices]] = {
    "LSH buckets (an analogue of Reformer)": hash_buckets,
    "k-means routing (an analogue of the Routing Transformer)": clusters,
}
TOP_K = "Top-k pooled scores (an analogue of MoBA)"
TOP_K_AND_SINK = "Top-k and sink (an analogue of the choice in NSA)"
