"""Why some pairs have no path, in a sentence."""

from functools import reduce

import numpy as np

from bsviz import wording
from bsviz.analysis.graph import Graph
from bsviz.analysis.search import distinct, spread
from bsviz.pattern.indices import Indices, Mask


def why_unreachable(graph: Graph, missing: Mask) -> str:
    """`missing` marks the entries that stand for a dense pair with no path. Other causes may hide
    behind the one that is named."""
    edges = reduce(np.logical_or, distinct(graph.layers))
    if not edges.any():
        return "No pair is allowed at all."
    if np.count_nonzero(missing) == np.count_nonzero(missing.diagonal()):
        return (
            f"{_place(graph, missing.diagonal()).capitalize()} cannot reach one another: their "
            "block does not attend itself, and no path leads out of it and back."
        )
    groups = _groups(edges)
    if (missing & (groups[:, None] != groups)).any():
        # Tokens of a node with no edge at all are each on their own.
        alone = ~edges.any(axis=0) & ~edges.any(axis=1)
        count = len(np.unique(groups[~alone])) + int(graph.tokens[alone].sum())
        return (
            f"The tokens fall into {'' if graph.exact else 'at least '}{count:,} groups, and no "
            "token attends one outside its own group."
        )
    if graph.causal:
        skipped = np.flatnonzero(missing.diagonal(-1))
        if len(skipped):
            token = int(graph.first[skipped[0] + 1])
            return (
                f"Token {token:,} does not attend token {token - 1:,}, and under causality a path "
                "can only pass through the tokens between its ends, so there is no way around."
            )
    return _one_way(graph, edges, missing)


def _one_way(graph: Graph, edges: Mask, missing: Mask) -> str:
    for axis, fate in ((1, "attend nothing outside"), (0, "are attended by nothing outside")):
        has_others = np.count_nonzero(edges, axis=axis) > edges.diagonal()
        lacks_others = np.count_nonzero(missing, axis=axis) > missing.diagonal()
        if (cut_off := ~has_others & lacks_others).any():
            own = "themselves" if graph.node_size == 1 else "their own block"
            count, first = int(graph.tokens[cut_off].sum()), int(graph.first[cut_off.argmax()])
            return (
                f"Some tokens {fate} {own}, so paths stop there: "
                f"{wording.counted(count, 'token')}, from token {first:,} on."
            )
    return (
        "Some links run one way only, as those to a sink do: information enters a group of tokens "
        "and has no way out of it."
    )


def _place(graph: Graph, nodes: Mask) -> str:
    node = int(nodes.argmax())
    return f"tokens {graph.first[node]:,} to {graph.first[node] + graph.tokens[node] - 1:,}"


def _groups(edges: Mask) -> Indices:
    """For each node, the first node that it is joined to if direction is ignored."""
    either_way, groups = [edges | edges.T], np.full(len(edges), -1)
    for node in range(len(edges)):
        if groups[node] < 0:
            groups[spread(either_way, node) > 0] = groups[node] = node
    return groups
