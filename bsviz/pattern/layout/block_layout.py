"""Classifies blocks as empty, full or partial, and evaluates token pairs only where needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsviz.errors import PatternError
from bsviz.pattern import limits
from bsviz.pattern.indices import Indices, Mask, Span, positions, slabs
from bsviz.pattern.layout.block_masks import block_masks
from bsviz.pattern.layout.bounds import (
    DenseBlocks,
    bands,
    dense_bounds,
    dense_columns,
    few_dense_blocks,
    listed_bounds,
    span_of,
)
from bsviz.pattern.layout.mask_classes import Undecided, mask_classes
from bsviz.pattern.layout.per_document import LayoutRule, layout_rules
from bsviz.pattern.rule import Block, Rule
from bsviz.pattern.spec import Spec
from bsviz_kernels.tiles import FULL, PackedMasks, Tiles, distinct_masks, pairs_in


class State(IntEnum):
    EMPTY = 0
    FULL = 1
    PARTIAL = 2


@dataclass(frozen=True, eq=False)
class BlockLayout:
    seq_len: int
    block_size: int
    states: NDArray[np.uint8]
    """[blocks, blocks] of State."""
    partial_blocks: Indices
    """[count, 2] of (query block, key block), row by row."""
    mask_ids: Indices
    """For each partial block, its index in `masks`."""
    masks: PackedMasks

    @property
    def active(self) -> Mask:
        return self.states != State.EMPTY.value

    @property
    def full(self) -> Mask:
        return self.states == State.FULL.value

    @property
    def partial(self) -> Mask:
        return self.states == State.PARTIAL.value

    @property
    def nbytes(self) -> int:
        arrays = (self.states, self.partial_blocks, self.mask_ids, self.masks)
        return sum(array.nbytes for array in arrays)

    def tiles(self) -> Tiles:
        """The active blocks as tiles of the block's own size, which is what the kernels take."""
        # numpy finds the true elements of a flat boolean array far faster than those of a grid.
        places = np.flatnonzero(self.active).astype(np.int32)
        rows = places // len(self.states)
        columns = places - rows * len(self.states)
        mask_ids = np.full(len(rows), FULL, np.int32)
        mask_ids[self.states.take(places) == State.PARTIAL.value] = self.mask_ids
        size = self.block_size
        return Tiles(self.seq_len, size, size, rows, columns, mask_ids, self.masks)


def block_list(blocks: Sequence[Block]) -> Indices:
    """[count, 2] of (query block, key block)."""
    return np.fromiter(chain.from_iterable(blocks), np.int32).reshape(-1, 2)


def dense_blocks(spec: Spec, rows: slice = slice(None), size: int | None = None) -> Mask:
    """[rows, blocks]: the blocks that hold a dense pair, at the spec's block size or another."""
    size = size or spec.block_size
    keys = positions(-(-spec.seq_len // size)) * size
    queries = keys[rows, None]
    dense = np.zeros((len(queries), len(keys)), bool)
    for some in slabs(*dense.shape):
        run = dense_columns(spec, Span(queries[some], size))
        bounds = dense_bounds(spec, Span(queries[some], size), Span(keys[run], size))
        dense[some, run] = bounds.maybe_some
    return dense


def block_grid(spec: Spec, blocks: Sequence[Block], rows: Indices | slice = slice(None)) -> Mask:
    """[rows, blocks]: True at the listed blocks. `rows` must be in ascending order."""
    wanted = positions(spec.blocks)[rows]
    grid = np.zeros((len(wanted), spec.blocks), bool)
    if len(blocks):
        listed = block_list(blocks)
        queries, keys = listed[np.isin(listed[:, 0], wanted)].T
        grid[np.searchsorted(wanted, queries), keys] = True
    return grid


class _Classified(NamedTuple):
    states: NDArray[np.uint8]
    undecided: Undecided
    class_of_block: Indices
    samples: Undecided
    """One block from each mask class."""
    token_rules: list[LayoutRule]
    """The rules that can cut through a block."""


def _past_limit(spec: Spec, problem: str) -> PatternError:
    advice = "Use fewer tokens, or rules in blocks"
    if spec.per_document:
        advice += " and documents whose lengths are multiples of the block size"
    return PatternError(f"The token rules and documents {problem}. {advice}.")


def _pairs_to_evaluate(spec: Spec, token_rules: Sequence[LayoutRule], class_count: int) -> int:
    return class_count * spec.block_size**2 * max(1, len(token_rules))


def _classify(spec: Spec, rules: Sequence[Rule], added: Mask, wanted: Mask) -> _Classified:
    """Finds the states that bounds can decide, and groups the other blocks by token mask. `added`
    and `wanted` are [blocks, blocks]; a block that is not wanted stays empty.
    """
    restated = layout_rules(spec, rules)
    token_rules = [rule for rule in restated if rule.unit == "tokens"]
    if listed := few_dense_blocks(spec):
        states, undecided = _states_from_list(spec, restated, added, wanted, listed)
    else:
        states, undecided = _states_from_bands(spec, restated, added, wanted)
    class_of_block, count = mask_classes(spec, token_rules, undecided)
    if _pairs_to_evaluate(spec, token_rules, count) > limits.MAX_EVALUATED_PAIRS:
        raise _past_limit(
            spec,
            "need more token pairs evaluated one by one than the limit of "
            f"{limits.MAX_EVALUATED_PAIRS:,}",
        )
    samples = np.empty(count, np.intp)
    samples[class_of_block] = np.arange(len(class_of_block))
    return _Classified(states, undecided, class_of_block, undecided.among(samples), token_rules)


def active_blocks(spec: Spec, rules: Sequence[Rule], among: Mask) -> Mask:
    """[blocks, blocks]: the blocks of `among` (same shape) in which the rules allow a pair."""
    nothing = block_grid(spec, ())
    states, _, class_of_block, samples, token_rules = _classify(spec, rules, nothing, among)
    # A block that is allowed as a whole needs no mask to show that it holds a pair.
    has_pair, unknown = samples.whole.copy(), np.flatnonzero(~samples.whole)
    has_pair[unknown] = pairs_in(block_masks(spec, token_rules, samples.among(unknown))) > 0
    active: Mask = states == State.FULL.value
    active[states == State.PARTIAL.value] = has_pair[class_of_block]
    return active


def evaluated_pairs(spec: Spec, rules: Sequence[Rule]) -> int:
    """How many token pairs a layout of these rules evaluates, times the number of token rules."""
    nothing = block_grid(spec, ())
    found = _classify(spec, rules, nothing, ~nothing)
    return _pairs_to_evaluate(spec, found.token_rules, len(found.samples.keys))


def build_layout(spec: Spec, rules: Sequence[Rule], added: Mask, removed: Mask) -> BlockLayout:
    """Builds the layout of `rules` with the spec's size, causality and documents.

    `rules` must hold no `Random` rule: its draws belong in `added`, with the painted blocks. `added`
    and `removed` are [blocks, blocks].
    """
    states, undecided, class_of_block, samples, token_rules = _classify(
        spec, rules, added, ~removed
    )
    masks = block_masks(spec, token_rules, samples)
    pairs = pairs_in(masks)
    is_partial = (pairs > 0) & (pairs < spec.block_size**2)
    # EMPTY is 0, FULL 1 and PARTIAL 2.
    state_of_class = (pairs > 0).view(np.uint8) + is_partial.view(np.uint8)
    states[undecided.queries, undecided.keys] = state_of_class[class_of_block]
    states.flags.writeable = False
    mask_of_class = np.zeros(len(masks), np.int32)
    masks, mask_of_class[is_partial] = distinct_masks(masks[is_partial])
    keep = is_partial[class_of_block]
    return BlockLayout(
        spec.seq_len,
        spec.block_size,
        states,
        np.stack([undecided.queries[keep], undecided.keys[keep]], axis=1),
        mask_of_class[class_of_block[keep]],
        masks,
    )


def _states_from_bands(
    spec: Spec, rules: Sequence[LayoutRule], added: Mask, wanted: Mask
) -> tuple[NDArray[np.uint8], Undecided]:
    """The states [blocks, blocks], with PARTIAL for every undecided block, and a list of those
    blocks in row order. `added` and `wanted` are [blocks, blocks].
    """
    found = [Undecided(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, bool))]
    index, states = positions(spec.blocks), np.zeros(wanted.shape, np.uint8)
    for band, (touched, covered) in bands(spec, rules, wanted):
        rows, columns = band
        dense = dense_bounds(spec, span_of(spec, index[rows, None]), span_of(spec, index[columns]))
        covered = covered | added[band]
        active = (touched | covered) & dense.maybe_some & wanted[band]
        is_undecided = active & ~(covered & dense.surely_all)
        # FULL is 1 and PARTIAL 2, and a sum is much quicker than a masked write.
        states[band] = active.view(np.uint8) + is_undecided.view(np.uint8)
        width, places = is_undecided.shape[1], np.flatnonzero(is_undecided).astype(np.int32)
        queries = places // width
        keys = places - queries * width
        found.append(Undecided(queries + rows.start, keys + columns.start, covered[is_undecided]))
        if sum(len(each.keys) for each in found) > limits.MAX_UNDECIDED_BLOCKS:
            raise _past_limit(
                spec, f"cut through more blocks than the limit of {limits.MAX_UNDECIDED_BLOCKS:,}"
            )
    return states, Undecided(*map(np.concatenate, zip(*found, strict=True)))


def _states_from_list(
    spec: Spec, rules: Sequence[LayoutRule], added: Mask, wanted: Mask, dense: DenseBlocks
) -> tuple[NDArray[np.uint8], Undecided]:
    """Like `_states_from_bands`, but looks only at the listed blocks."""
    queries, keys, is_all_dense = dense
    places = queries.astype(np.intp) * spec.blocks + keys
    touched, covered = listed_bounds(spec, rules, queries, keys)
    covered |= added.take(places)
    active = (touched | covered) & wanted.take(places)
    is_undecided = active & ~(covered & is_all_dense)
    states = np.zeros(wanted.size, np.uint8)
    states[places] = active.view(np.uint8) + is_undecided.view(np.uint8)
    undecided = Undecided(queries, keys, covered).among(np.flatnonzero(is_undecided))
    return states.reshape(wanted.shape), undecided
