"""Combines a layer's patterns with the model's own window or chunks, at the length of an input."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NoReturn

import numpy as np

from bsviz.errors import PatternError
from bsviz.pattern import Pattern, handles
from bsviz.pattern.indices import Bounds, Indices, Mask, Span
from bsviz.pattern.layout.block_layout import State
from bsviz.pattern.pattern import layout_of
from bsviz.pattern.presets.model_plan import fitting_block_size
from bsviz.pattern.rule import Rule, Unit
from bsviz.pattern.rules import Chunks, Dense, Global, Window
from bsviz_kernels.tuning import power_of_two_at_least

_BLOCK_SIZE, _NARROW_BLOCK_SIZE = 128, 64
_NARROW_RADIUS = 256


def _has_only_rules(pattern: Pattern) -> bool:
    return not (pattern.add_blocks or pattern.remove_blocks or pattern.documents)


def _never_returns(rule: Rule) -> bool:
    if isinstance(rule, Global):
        return rule.direction == "columns"
    return isinstance(rule, (Dense, Chunks)) or (isinstance(rule, Window) and rule.dilation == 1)


class LayerPatterns:
    """The patterns of one layer's heads. The list repeats, and is empty if there is no pattern."""

    def __init__(self, heads: Sequence[Pattern]) -> None:
        self.heads = tuple(heads)
        self.key = ",".join(str(pattern._handle) for pattern in heads)
        """It identifies the patterns' masks, and stands for them in a compiled graph."""
        distinct = set(heads)
        self.is_shared = len({pattern.digest for pattern in heads}) <= 1
        self.count = len(heads)
        self.causal = any(pattern.causal for pattern in distinct)
        self.is_all_causal = all(pattern.causal for pattern in distinct)
        self._is_dense = all(
            _has_only_rules(each) and any(isinstance(rule, Dense) for rule in each.rules)
            for each in distinct
        )
        self.ignores_position = self._is_dense or all(
            _has_only_rules(each)
            and all(rule.axis == "distance" and each.unit_size(rule) == 1 for rule in each.rules)
            for each in distinct
        )
        """Whether only the distance between two tokens matters."""
        self.never_returns = self.is_shared and all(
            _has_only_rules(each)
            and all(map(_never_returns, each.rules))
            and not all(isinstance(rule, Global) for rule in each.rules)
            for each in distinct
        )
        """Whether each key is attended by its own query and the next ones, and then never again."""
        self.has_intervals = self._is_dense or (self.never_returns and len(heads[0].rules) == 1)
        """Whether each query attends consecutive keys that end with its own, under causality."""

    def first_key(self, query: int) -> int:
        """The position of the query's first key, if `has_intervals`."""
        if self._is_dense:
            return 0
        pattern = self.heads[0]
        rule, unit = pattern.rules[0], pattern.unit_size(pattern.rules[0])
        interval = rule.key_interval(np.array(query // unit), pattern.length_for(rule))
        assert interval is not None
        return max(0, int(interval.first)) * unit

    def allows_all(self, causal: bool) -> bool:
        """Whether the patterns hide nothing from a layer that is causal, or bidirectional."""
        return self._is_dense and (causal or not self.causal)

    def check_length(self, tokens: int) -> None:
        if self.heads and tokens > (seq_len := self.heads[0].seq_len):
            raise PatternError(
                f"The input has {tokens:,} tokens, but the pattern only {seq_len:,}. The count "
                "includes cached tokens, and the draft tokens of speculative decoding."
            )

    @cached_property
    def borders(self) -> Indices:
        """The tokens at which a new document starts in all of the patterns."""
        listed = [set(np.cumsum(each.document_lengths[:-1]).tolist()) for each in self.heads]
        return np.array(sorted(set.intersection(*listed)) if listed else [], np.int64)


@lru_cache(maxsize=256)
def traced_layer(key: str) -> LayerPatterns:
    return LayerPatterns([handles.find(int(each)) for each in key.split(",") if each])


def _mask_ids(pattern: Pattern, query_blocks: Indices, key_blocks: Indices) -> Indices:
    """For blocks that are partial: the index of each one's token mask in the layout."""
    layout = layout_of(pattern)
    rows, columns = layout.partial_blocks.T
    first, end = rows.searchsorted([query_blocks.min(), query_blocks.max() + 1])
    places = rows[first:end].astype(np.int64) * pattern.blocks + columns[first:end]
    wanted = query_blocks.astype(np.int64) * pattern.blocks + key_blocks
    return layout.mask_ids[first + places.searchsorted(wanted)]


def pattern_allows(pattern: Pattern, query: Indices, key: Indices) -> Mask:
    """Looks pairs up in the block layout. The positions broadcast against each other."""
    layout, size = layout_of(pattern), pattern.block_size
    states = layout.states[query // size, key // size]
    allowed = states == State.FULL.value
    if (is_partial := states == State.PARTIAL.value).any():
        query, key = (np.broadcast_to(each, states.shape)[is_partial] for each in (query, key))
        ids, column = _mask_ids(pattern, query // size, key // size), key % size
        allowed[is_partial] = layout.masks[ids, query % size, column // 8] >> column % 8 & 1
    return allowed


class _Intersection(Rule):
    """The pairs that both a pattern and a token rule allow. A spec can only unite its rules, so
    this rule is not part of the spec, and is never saved or shown.
    """

    type: str = "intersection"
    unit: Unit = "tokens"
    pattern: Pattern
    limit: Rule

    starting_fields: ClassVar = None
    depends_on_position = True

    def allows(self, query: Indices, key: Indices, length: int) -> Mask:
        return pattern_allows(self.pattern, query, key) & self.limit.allows(query, key, length)

    def _states(self, queries: Span, keys: Span) -> Indices:
        states = layout_of(self.pattern).states
        return states[queries.first // queries.size, keys.first // keys.size].astype(np.int32)

    def bounds(self, queries: Span, keys: Span, length: int) -> Bounds:
        some, every = self.limit.bounds(queries, keys, length)
        if queries.size != self.pattern.block_size:
            return Bounds(some, np.array(False))
        states = self._states(queries, keys)
        return Bounds(some & (states != State.EMPTY), every & (states == State.FULL))

    def signature(self, queries: Span, keys: Span, length: int) -> tuple[Indices, ...]:
        is_partial = self._states(queries, keys) == State.PARTIAL
        ids = np.full(is_partial.shape, -1, np.int32)
        if is_partial.any():
            blocks = (each.first[is_partial] // each.size for each in (queries, keys))
            ids[is_partial] = _mask_ids(self.pattern, *blocks)
        if isinstance(self.limit, Dense):
            return (ids,)
        is_cut = ~self.limit.bounds(queries, keys, length).surely_all
        return ids, is_cut, *(each * is_cut for each in self.limit.signature(queries, keys, length))

    def canonical_fields(self) -> dict[str, Any]:
        return {"pattern": self.pattern.digest, "limit": self.limit.canonical_fields()}

    def growth(self, causal: bool) -> None:
        return None

    def scaled(self, scale: Any) -> NoReturn:
        raise TypeError("An intersection is made for one length, and is never scaled.")


def _own_rule(length: int, radius: int | None, chunk: int | None) -> Rule:
    if radius is not None and radius < length - 1:
        return Window(unit="tokens", radius=radius)
    return Chunks(unit="tokens", size=chunk) if chunk and chunk < length else Dense(unit="tokens")


@lru_cache(maxsize=256)
def own_pattern(length: int, causal: bool, radius: int | None, chunk: int | None) -> Pattern:
    """The model's own mask as a pattern."""
    is_narrow = radius is not None and radius < _NARROW_RADIUS
    size = fitting_block_size(length, _NARROW_BLOCK_SIZE if is_narrow else _BLOCK_SIZE)
    rules = [_own_rule(length, radius, chunk)]
    return Pattern(seq_len=length, block_size=size, causal=causal, rules=rules)


@lru_cache(maxsize=1024)
def intersection(pattern: Pattern, length: int, radius: int | None, chunk: int | None) -> Pattern:
    """The pairs of the pattern's first `length` tokens that lie in the model's window or chunks."""
    limit = _own_rule(length, radius, chunk)
    if length == pattern.seq_len and isinstance(limit, Dense):
        return pattern
    return Pattern.model_construct(
        seq_len=length,
        block_size=pattern.block_size,
        causal=pattern.causal,
        rules=(_Intersection.model_construct(pattern=pattern, limit=limit),),
    )


def rounded_length(tokens: int) -> int:
    """The kernels build tables for each pattern, so a growing input uses few different lengths."""
    return max(2 * _BLOCK_SIZE, power_of_two_at_least(tokens))


@lru_cache(maxsize=32)
def first_row_pattern(length: int) -> Pattern:
    """The first query attends every key. Unlike a dense pattern, its tables grow only linearly."""
    rules = [Global(positions=(0,), direction="rows")]
    return Pattern(seq_len=length, block_size=fitting_block_size(length, _BLOCK_SIZE), rules=rules)
