"""Groups partial blocks that have the same token mask, so that each mask is computed once.

Each block is described by *features*, which are numbers such as its distance from the diagonal.
Blocks that agree in all features must have equal masks, and form one *mask class*.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bsviz.pattern import axes
from bsviz.pattern.indices import Indices, Mask, positions
from bsviz.pattern.layout import bounds
from bsviz.pattern.layout.per_document import LayoutRule
from bsviz.pattern.spec import Spec

Feature = Indices | Mask


class Undecided(NamedTuple):
    """Blocks whose token pairs must be evaluated, in row order. Each array is [count]."""

    queries: Indices
    keys: Indices
    whole: Mask
    """The block is allowed as a whole; only causality, a document or the sequence's end cuts it."""

    def among(self, chosen: Indices | slice) -> "Undecided":
        return Undecided(self.queries[chosen], self.keys[chosen], self.whole[chosen])


def _renumbered(values: Indices, bound: int) -> tuple[Indices, int]:
    """Replaces `values` [count], which are below `bound`, by consecutive numbers from 0. Also
    returns how many different values there are.
    """
    if bound <= 4 * len(values):
        seen = np.zeros(bound, bool)
        seen[values] = True
        return (seen.cumsum() - 1).take(values), int(np.count_nonzero(seen))
    ordered = np.sort(values)
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return distinct.searchsorted(values), len(distinct)


def _numbered(features: Iterable[Feature], length: int) -> tuple[Indices, int]:
    """Gives each of `length` blocks a class number, which is shared by blocks that agree in all
    features. Each feature broadcasts to [length]. Also returns the number of classes.
    """
    classes: Indices = np.zeros(length, np.int64)
    bound = 1
    for feature in features:
        if feature.dtype == bool:
            least, values = 0, 2
        else:
            least = int(feature.min(initial=0))
            values = int(feature.max(initial=0)) - least + 1
        if bound * values >= 2**62:
            classes, bound = _renumbered(classes, bound)
        if values > 1:
            classes *= values
            classes += feature - np.int64(least) if least else feature
            bound *= values
    return _renumbered(classes, bound)


def _rule_features(
    spec: Spec, rule: LayoutRule, queries: Indices, keys: Indices
) -> Iterator[Feature]:
    """Whether the rule may touch each block, and then the rule's signature. `queries` and `keys`
    are block indices of shape [count].
    """
    spans = bounds.span_of(spec, queries), bounds.span_of(spec, keys)
    may_touch = rule.bounds(*spans, spec.seq_len).maybe_some
    yield may_touch
    yield from (part * may_touch for part in rule.signature(*spans, spec.seq_len))


def _dense_features(spec: Spec, blocks: Undecided) -> Iterator[Feature]:
    """The features that come from causality, documents and the sequence's end."""
    yield blocks.whole
    if spec.causal:
        yield blocks.queries == blocks.keys
    span = bounds.span_of(spec, positions(spec.blocks))
    document = spec.document_of(span.first).astype(np.int32)
    if spec.documents:
        yield document.take(blocks.queries) - document.take(blocks.keys)
    is_cut = (document != spec.document_of(span.last)) | (span.last >= spec.seq_len)
    if is_cut.any():
        cut = is_cut.cumsum(dtype=np.int32) * is_cut
        yield from (cut.take(blocks.queries), cut.take(blocks.keys))


def _axis_features(spec: Spec, rules: list[LayoutRule], blocks: Undecided) -> Iterator[Feature]:
    """One feature [count] per axis, which combines all the rules along that axis."""
    for axis in dict.fromkeys(rule.axis for rule in rules if rule.axis):
        queries, keys = axes.line(axis, spec.blocks)
        along = (_rule_features(spec, rule, queries, keys) for rule in rules if rule.axis == axis)
        classes, _ = _numbered((feature for features in along for feature in features), len(keys))
        yield (
            axes.at_blocks(axis, classes.astype(np.int32), blocks.queries, blocks.keys)
            * ~blocks.whole
        )


def mask_classes(
    spec: Spec, token_rules: Sequence[LayoutRule], blocks: Undecided
) -> tuple[Indices, int]:
    """Each block's mask class [count], and the number of classes."""
    rules = [part for rule in token_rules for part in rule.parts()]
    features = [*_dense_features(spec, blocks), *_axis_features(spec, rules, blocks)]
    classes, count = _numbered(features, len(blocks.keys))
    if not (others := [rule for rule in rules if not rule.axis]):
        return classes, count

    # Each rule with no axis splits the classes further, but only among the blocks it may touch.
    side = bounds.PATCH
    patch = (blocks.queries // side * -(-spec.blocks // side) + blocks.keys // side).astype(np.intp)
    for rule in others:
        is_near = bounds.patch_bounds(spec, rule).maybe_some.take(patch)
        near = np.flatnonzero(is_near & ~blocks.whole)
        may_touch, *signature = _rule_features(spec, rule, blocks.queries[near], blocks.keys[near])
        may_touch = np.broadcast_to(may_touch.astype(bool), near.shape)
        near = near[may_touch]
        features = [classes[near], *(part[may_touch] for part in signature)]
        split, added = _numbered(features, len(near))
        classes[near], count = count + split, count + added
    return _renumbered(classes, count)
