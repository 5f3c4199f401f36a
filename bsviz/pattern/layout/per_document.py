"""Restates rules that restart in each document as rules over the whole sequence.

The layout then treats them like any other rule. Their answers are right only for pairs within one
document, which is enough because the layout removes all other pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from bsviz.pattern.axes import Axis
from bsviz.pattern.indices import Bounds, Indices, Interval, Mask, Span, positions
from bsviz.pattern.rule import Rule, Unit
from bsviz.pattern.rules import Dense
from bsviz.pattern.spec import Spec
from bsviz_kernels.tiles import distinct_masks, pack


class LayoutRule(Protocol):
    """What the layout asks of a rule. `Rule` describes each member."""

    @property
    def unit(self) -> Unit: ...

    @property
    def axis(self) -> Axis | None: ...

    def parts(self) -> Sequence["LayoutRule"]: ...

    def allows(self, query: Indices, key: Indices, length: int) -> Mask: ...

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds: ...

    def key_interval(self, query: Indices, length: int) -> Interval | None: ...

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]: ...


@dataclass(frozen=True, eq=False)
class _Restarted:
    """One of a rule's `parts`, applied to each document."""

    rule: Rule
    unit: Unit
    lengths: Indices
    """[documents], in `unit`."""
    step: int
    """The block size if a rule in blocks is restated in tokens, and otherwise 1."""


class _Stripes(_Restarted):
    """A rule that allows whole rows or whole columns, as a table of them."""

    @property
    def axis(self) -> Axis | None:
        return self.rule.axis

    def parts(self) -> Sequence[LayoutRule]:
        return [self]

    @cached_property
    def _table(self) -> Mask:
        """[length]: whether each row or column is allowed."""

        def alone(length: int) -> Mask:
            table, own = np.empty(length, bool), index[:length]
            table[:] = self.rule.allows(own, own, -(-length // self.step))
            return table

        lengths = self.lengths.tolist()
        index = positions(max(lengths)) // self.step
        by_length = {length: alone(length) for length in set(lengths)}
        return np.concatenate([by_length[length] for length in lengths])

    @cached_property
    def _allowed(self) -> Indices:
        """The allowed rows or columns, in order."""
        return np.flatnonzero(self._table)

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return self._table[query if self.axis == "query" else key]

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        span = queries if self.axis == "query" else keys
        end = np.minimum(span.last + 1, length)
        count = self._allowed.searchsorted(end) - self._allowed.searchsorted(span.first)
        return Bounds(count > 0, count == end - span.first)

    def key_interval(self, query: Indices, length: int) -> None:
        return None

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        span = queries if self.axis == "query" else keys
        blocks = np.pad(self._table, (0, -length % span.size)).reshape(-1, 1, span.size)
        return (distinct_masks(pack(blocks))[1][span.first // span.size],)


class _Shifted(_Restarted):
    """Any other rule, which is asked about positions counted from their document's start.

    Its formula must not depend on the length, because it is always given the longest document's length.
    """

    @property
    def axis(self) -> None:
        return None

    def parts(self) -> Sequence[LayoutRule]:
        return [self]

    @cached_property
    def _starts(self) -> Indices:
        return (self.lengths.cumsum() - self.lengths).astype(np.int32)

    @cached_property
    def _longest(self) -> int:
        return -(-int(self.lengths.max()) // self.step)

    def _start_of(self, index: Indices) -> Indices:
        return self._starts[np.searchsorted(self._starts, index, "right") - 1]

    def _first_shared_start(self, queries: Span, keys: Span) -> Indices:
        """The start of the first document that both spans overlap, if there is one."""
        return np.maximum(self._start_of(queries.first), self._start_of(keys.first))

    def _local(self, index: Indices, start: Indices) -> Indices:
        return np.maximum(index - start, 0) // self.step

    def _corners(self, queries: Span, keys: Span, start: Indices) -> list[Mask]:
        """A block of the sequence overlaps up to 2 × 2 of a document's own blocks. These are the
        rule's answers for the four."""
        rows, columns = (
            [self._local(index, start) for index in (span.first, span.last)]
            for span in (queries, keys)
        )
        return [self.rule.allows(row, column, self._longest) for row in rows for column in columns]

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        query, key = (self._local(index, self._start_of(index)) for index in (query, key))
        return self.rule.allows(query, key, self._longest)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        start = self._first_shared_start(queries, keys)
        last_start = np.minimum(self._start_of(queries.last), self._start_of(keys.last))
        if queries.size == self.step:
            corners = self._corners(queries, keys, start)
            some, every = reduce(np.logical_or, corners), reduce(np.logical_and, corners)
        else:
            # A span that starts inside one of the rule's units reaches into one more.
            size = queries.size // self.step + (self.step > 1)
            rows, columns = (Span(self._local(span.first, start), size) for span in (queries, keys))
            some, every = self.rule.bounds(rows, columns, self._longest)
        # Only a square on the diagonal can hold pairs of several documents. It stays undecided.
        in_one = start == last_start
        return Bounds(in_one & some | (start < last_start), in_one & every)

    def key_interval(self, query: Indices, length: int) -> Interval | None:
        start = self._start_of(query)
        local = self.rule.key_interval(self._local(query, start), self._longest)
        if local is None:
            return None
        # Clipping keeps the product inside 32 bits.
        return Interval(*(start + side.clip(0, self._longest) * self.step for side in local))

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        # The signature need not say where documents end, because the layout adds that itself.
        start = self._first_shared_start(queries, keys)
        if self.step > 1:
            corners = self._corners(queries, keys, start)
            return start % self.step, *(corner.astype(np.int32) for corner in corners)
        rows, columns = (Span(span.first - start, span.size) for span in (queries, keys))
        return self.rule.signature(rows, columns, self._longest)


def _restated(spec: Spec, rule: Rule) -> Iterator[LayoutRule]:
    if not spec.restarts(rule) or isinstance(rule, Dense):
        yield rule
        return
    lengths, size = np.array(spec.document_lengths), spec.unit_size(rule)
    is_aligned = not (lengths[:-1] % size).any()
    if is_aligned and not rule.depends_on_position:
        yield rule
        return
    for part in rule.parts():
        kind = _Stripes if part.axis in ("query", "key") else _Shifted
        if is_aligned:
            yield kind(part, rule.unit, -(-lengths // size), 1)
        else:
            yield kind(part, "tokens", lengths, size)


def layout_rules(spec: Spec, rules: Iterable[Rule]) -> list[LayoutRule]:
    """Rules over the whole sequence that allow the same dense pairs as `rules` do in the spec.

    A rule in blocks becomes one in tokens if a document starts inside a block.
    """
    return [each for rule in dict.fromkeys(rules) for each in _restated(spec, rule)]
