"""Finds the blocks that rules allow wholly or not at all, without a full pass per rule."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bsviz.pattern import axes
from bsviz.pattern.indices import SLAB_ELEMENTS, Bounds, Indices, Interval, Mask, Span, positions
from bsviz.pattern.layout.per_document import LayoutRule
from bsviz.pattern.spec import Spec

# A patch is a square of PATCH × PATCH blocks. If a rule allows all or none of a patch, the rule is
# not evaluated for the blocks in it.
PATCH = 64
# The most rows of patches in one band.
_TALLEST_BAND = 4
# A block in a list takes several times as long as a block in a band.
_MOST_LISTED_BLOCKS, _MOST_LISTED_SHARE = 2**16, 1 / 8


def span_of(spec: Spec, blocks: Indices, side: int = 1) -> Span:
    """The token spans of `side` blocks each that start at these blocks, in the same shape."""
    return Span(blocks * spec.block_size, side * spec.block_size)


def _bounds(spec: Spec, rule: LayoutRule, queries: Indices, keys: Indices, side: int = 1) -> Bounds:
    """The rule's bounds for squares of side × side blocks. `queries` and `keys` are the squares'
    first blocks, and broadcast against each other.
    """
    if rule.unit == "tokens":
        return rule.bounds(span_of(spec, queries, side), span_of(spec, keys, side), spec.seq_len)
    if side > 1:
        return rule.bounds(Span(queries, side), Span(keys, side), spec.blocks)
    allowed = rule.allows(queries, keys, spec.blocks)
    return Bounds(allowed, allowed)


def _dense_squares(spec: Spec, queries: Span) -> tuple[Interval, Interval]:
    """For each span of queries: the key squares of the same size that hold a dense pair, and those
    that hold only dense pairs.
    """
    size, last = queries.size, queries.last
    top, bottom = spec.dense_keys(queries.first), spec.dense_keys(last)
    return (
        Interval(top.first // size, -(-bottom.end // size)),
        Interval(-(-bottom.first // size), top.end // size * (last < spec.seq_len)),
    )


def dense_bounds(spec: Spec, queries: Span, keys: Span) -> Bounds:
    """Exactly which squares hold a dense pair, and which hold only dense pairs. The spans are in
    tokens, start at multiples of their common size, and broadcast against each other.
    """
    # Narrow integers are compared several times faster.
    narrow = np.min_scalar_type(spec.seq_len // keys.size + 1)
    column = (keys.first // keys.size).astype(narrow)
    some, every = (
        (first.astype(narrow) <= column) & (column < end.astype(narrow))
        for first, end in _dense_squares(spec, queries)
    )
    return Bounds(some, every)


def dense_columns(spec: Spec, queries: Span) -> slice:
    """The range of key squares, of the queries' size, that holds all dense pairs of the queries."""
    first, end = spec.dense_keys(np.array([queries.first.min(), queries.last.max()]))
    return slice(int(first[0]) // queries.size, -(-int(end[1]) // queries.size))


class DenseBlocks(NamedTuple):
    """The blocks that hold a dense pair, in row order. Each array is [count]."""

    queries: Indices
    keys: Indices
    is_all_dense: Mask


def few_dense_blocks(spec: Spec) -> DenseBlocks | None:
    """The dense blocks, if documents leave so few that a list of them is faster than the grid."""
    if not spec.documents:
        return None
    rows = positions(spec.blocks)
    some, every = _dense_squares(spec, span_of(spec, rows))
    counts = some.end - some.first
    ends = counts.cumsum(dtype=np.int32)
    if ends[-1] > min(_MOST_LISTED_BLOCKS, _MOST_LISTED_SHARE * spec.blocks**2):
        return None
    keys = positions(int(ends[-1])) + (some.end - ends).repeat(counts)
    is_all_dense = (every.first.repeat(counts) <= keys) & (keys < every.end.repeat(counts))
    return DenseBlocks(rows.repeat(counts), keys, is_all_dense)


def listed_bounds(
    spec: Spec, rules: Iterable[LayoutRule], queries: Indices, keys: Indices
) -> Bounds:
    """[count]: the rules' joint bounds for the blocks at `queries` and `keys`, both [count]."""
    total = _nothing(len(keys))
    for rule in rules:
        for part in rule.parts():
            _join(total, _bounds(spec, part, queries, keys))
    return total


def _nothing(*shape: int) -> Bounds:
    return Bounds(np.zeros(shape, bool), np.zeros(shape, bool))


def _join(total: Bounds, more: Iterable[Mask]) -> None:
    for known, added in zip(total, more, strict=True):
        known |= added


def _join_patches(total: Bounds, chosen: Mask, more: Bounds) -> None:
    """Adds `more`, which is [rows, chosen patches × PATCH], to `total`, which is [rows, patches,
    PATCH]. `chosen` is [patches].
    """
    for known, added in zip(total, more, strict=True):
        if added.ndim:
            known[:, chosen] |= added.reshape(len(known), -1, PATCH)
        elif added:
            known[:, chosen] = True


def patch_bounds(spec: Spec, rule: LayoutRule) -> Bounds:
    """[patches, patches]: the rule's bounds for whole patches."""
    corners = positions(spec.blocks)[::PATCH]
    bounds = _nothing(len(corners), len(corners))
    _join(bounds, _bounds(spec, rule, corners[:, None], corners, PATCH))
    return bounds


def _grids(spec: Spec, rules: list[LayoutRule]) -> list[list[Mask]]:
    """The joint bounds of the rules along each axis, as [blocks, blocks] views."""
    lines: dict[axes.Axis, Bounds] = {}
    for rule in rules:
        if rule.axis:
            queries, keys = axes.line(rule.axis, spec.blocks)
            total = lines.setdefault(rule.axis, _nothing(len(keys)))
            _join(total, _bounds(spec, rule, queries, keys))
    return [[axes.as_grid(axis, side, spec.blocks) for side in lines[axis]] for axis in lines]


def _wanted_bands(spec: Spec, wanted: Mask, height: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of each band of `height` rows that has a wanted block. The columns are
    the whole patches that hold the band's dense pairs.
    """
    tops, side = range(0, spec.blocks, height), PATCH * spec.block_size
    span = span_of(spec, np.array(tops), height)
    firsts, ends = spec.dense_keys(span.first).first, spec.dense_keys(span.last).end
    for top, first, end in zip(tops, firsts.tolist(), ends.tolist(), strict=True):
        band = slice(top, top + height), slice(first // side * PATCH, -(-end // side) * PATCH)
        if wanted[band].any():
            yield band


def _bands_by_patch(
    spec: Spec, rules: list[LayoutRule], wanted: Mask
) -> Iterator[tuple[tuple[slice, slice], Bounds]]:
    """Like `bands`, for rules with no axis. Each band is one patch high."""
    patches = -(-spec.blocks // PATCH)
    rough = {rule: patch_bounds(spec, rule) for rule in rules}
    filled = np.zeros((patches, patches), bool)
    for bounds in rough.values():
        filled |= bounds.surely_all
    index = np.minimum(positions(patches * PATCH), spec.blocks - 1).reshape(patches, PATCH)

    for rows, columns in _wanted_bands(spec, wanted, PATCH):
        band, run = rows.start // PATCH, slice(columns.start // PATCH, columns.stop // PATCH)
        height, width = wanted[rows, columns].shape
        queries, keys = index[band, :height, None], index[run]
        total = _nothing(height, *keys.shape)
        for side in total:
            side[:, filled[band, run]] = True
        for rule, bounds in rough.items():
            if (mixed := bounds.maybe_some[band, run] & ~filled[band, run]).any():
                _join_patches(total, mixed, _bounds(spec, rule, queries, keys[mixed].ravel()))
        yield (rows, columns), Bounds(*(side.reshape(height, -1)[:, :width] for side in total))


def _empty_bands(spec: Spec, wanted: Mask) -> Iterator[tuple[tuple[slice, slice], Bounds]]:
    """Like `bands`, for no rules."""
    # In a small grid, the fixed cost of a band outweighs the blocks that a low band would skip.
    patches = min(_TALLEST_BAND, max(1, SLAB_ELEMENTS // (PATCH * spec.blocks)))
    for band in _wanted_bands(spec, wanted, patches * PATCH):
        yield band, _nothing(*wanted[band].shape)


def bands(
    spec: Spec, rules: Iterable[LayoutRule], wanted: Mask
) -> Iterator[tuple[tuple[slice, slice], Bounds]]:
    """Yields the rows and columns of each band of rows that has a wanted block, with the rules'
    joint bounds [rows, columns] there. `wanted` is [blocks, blocks].
    """
    parts = [part for rule in dict.fromkeys(rules) for part in rule.parts()]
    grids, others = _grids(spec, parts), [rule for rule in parts if not rule.axis]
    found = _bands_by_patch(spec, others, wanted) if others else _empty_bands(spec, wanted)
    for band, total in found:
        for grid in grids:
            _join(total, (side[band] for side in grid))
        yield band, total
