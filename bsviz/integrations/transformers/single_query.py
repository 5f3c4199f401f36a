"""Attention for one new token. The host finds its keys, and the kernel attends all of them."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from bsviz.integrations.transformers.combined import (
    LayerPatterns,
    first_row_pattern,
    rounded_length,
)
from bsviz.integrations.transformers.operands import Operands
from bsviz.integrations.transformers.replay import replayed
from bsviz.integrations.transformers.rows import Rows
from bsviz.pattern.indices import Indices, Mask

Intervals = list[list[int]]
"""For each sample, its first key and the end of its keys."""


def consecutive_keys(patterns: LayerPatterns, rows: Rows) -> Intervals:
    """The keys in k of a causal layer, if `patterns.has_intervals` and the real tokens have no gaps."""
    if (name := ("intervals", patterns.key)) not in rows.memo:
        query, found = rows.first_query, []
        for start, end in zip(rows.starts.tolist(), rows.ends.tolist(), strict=True):
            patterns.check_length(end - start)
            first = max(rows.first_key, start + patterns.first_key(max(0, query - start)))
            if rows.radius is not None:
                first = max(first, query - rows.radius)
            if rows.chunk:
                first = max(first, query - (query - start) % rows.chunk)
            found.append([first - rows.first_key, max(first, end) - rows.first_key])
        rows.memo[name] = found
    intervals: Intervals = rows.memo[name]
    return intervals


def attend_intervals(operands: Operands, rows: Rows, intervals: Intervals) -> Tensor:
    """The query attends all keys in its sample's interval."""
    lowest, highest = min(intervals)[0], max([end for _, end in intervals])
    operands = operands.sliced(lowest, highest)
    intervals = [[first - lowest, end - lowest] for first, end in intervals]

    def spans() -> Tensor:
        return rows.on_device(np.array(intervals), operands.q.device)

    if (output := replayed(operands, intervals, spans)) is not None:
        return output
    pattern = first_row_pattern(rounded_length(highest - lowest))
    if intervals.count(intervals[0]) == len(intervals):
        return operands.run(pattern, 0)
    return operands.run(pattern, spans()[:, 0], spans())


class KeyLists(NamedTuple):
    """The keys that a single query attends, for each sample."""

    keys: Indices | None
    """[batch, most keys]: indices into k, or None if the keys are consecutive there."""
    intervals: Intervals
    """The part of `keys`, or else of k, that is attended."""

    @classmethod
    def of(cls, allowed: Mask) -> "KeyLists":
        """`allowed` is [batch, keys]."""
        if allowed.all():
            return cls(None, [[0, allowed.shape[1]]] * len(allowed))
        counts, firsts = allowed.sum(axis=1), allowed.argmax(axis=1)
        ends = allowed.shape[1] - allowed[:, ::-1].argmax(axis=1)
        if ((ends - firsts == counts) | (counts == 0)).all():
            return cls(None, np.stack([firsts, firsts + counts], axis=1).tolist())
        keys = np.argsort(~allowed, axis=1, kind="stable")[:, : counts.max()]
        return cls(keys, np.stack([0 * counts, counts], axis=1).tolist())


def attend_lists(operands: Operands, rows: Rows, lists: list[KeyLists]) -> Tensor:
    """A single query attends the listed keys. There is a list for each head; the lists repeat."""
    q, k, v, sinks = operands[:4]
    if len(lists) == 1:
        keys, intervals = lists[0]
        if keys is not None:
            index = rows.on_device(keys, q.device)
            operands = operands.with_keys(gathered(k, index), gathered(v, index))
        return attend_intervals(operands, rows, intervals)
    output = q.new_empty((*q.shape[:3], v.shape[3]))
    for first, each in enumerate(lists):
        heads = slice(first, None, len(lists))
        key_heads = rows.on_device(
            np.arange(q.shape[1])[heads] * k.shape[1] // q.shape[1], q.device
        )
        some = Operands(
            q[:, heads],
            k.index_select(1, key_heads),
            v.index_select(1, key_heads),
            None if sinks is None else sinks[heads],
            *operands[4:],
        )
        output[:, heads] = attend_lists(some, rows, [each])
    return output


def gathered(states: Tensor, index: Tensor) -> Tensor:
    """Takes [batch, heads, tokens, head size], and picks the tokens in `index` [batch, count]."""
    return states.gather(
        2, index[:, None, :, None].expand(-1, states.shape[1], -1, states.shape[3])
    )
