"""Sorts blocks into empty, full and partial, looking at token pairs only where it must."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bsviz.errors import PatternError
from bsviz.pattern import limits
from bsviz.pattern.indices import Bounds, Indices, Mask, Span, positions, slabs
from bsviz.pattern.rule import Block, Rule
from bsviz.pattern.spec import Spec
from bsviz_kernels.tiles import FULL, PackedMasks, Tiles, distinct_masks, pack, pairs_in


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
    """For each partial block, its place in `masks`."""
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
        rows, columns = (index.astype(np.int32) for index in np.nonzero(self.states))
        mask_ids = np.full(len(rows), FULL, np.int32)
        mask_ids[self.states[rows, columns] == State.PARTIAL.value] = self.mask_ids
        size = self.block_size
        return Tiles(self.seq_len, size, size, rows, columns, mask_ids, self.masks)


def block_list(blocks: Sequence[Block]) -> Indices:
    return np.array(blocks, np.int32).reshape(-1, 2)


def _span(spec: Spec, blocks: Indices) -> Span:
    return Span(blocks * spec.block_size, spec.block_size)


def _dense_bounds(spec: Spec, queries: Span, keys: Span) -> Bounds:
    """Exact: which blocks hold a dense pair, and which hold block_size² of them."""
    some = np.array(True)
    every = (queries.last < spec.seq_len) & (keys.last < spec.seq_len)
    if spec.causal:
        some, every = keys.first <= queries.last, every & (keys.last <= queries.first)
    if spec.documents:
        ahead = spec.document_of(queries.last) - spec.document_of(keys.first)
        behind = spec.document_of(keys.last) - spec.document_of(queries.first)
        some, every = some & (ahead >= 0) & (behind >= 0), every & (ahead == 0) & (behind == 0)
    return Bounds(some, every)


def dense_blocks(spec: Spec, rows: slice = slice(None), size: int | None = None) -> Mask:
    """[rows, blocks]: the blocks that hold a dense pair, at the spec's block size or another."""
    size = size or spec.block_size
    keys = positions(-(-spec.seq_len // size)) * size
    queries = keys[rows, None]
    dense = np.empty((len(queries), len(keys)), bool)
    for some in slabs(*dense.shape):
        dense[some] = _dense_bounds(spec, Span(queries[some], size), Span(keys, size)).maybe_some
    return dense


def build_layout(
    spec: Spec,
    rules: Sequence[Rule],
    added: Indices | None = None,
    removed: Indices | None = None,
    among: Mask | None = None,
) -> BlockLayout:
    """Lays out formula `rules` and listed blocks under the spec's size, causality and documents."""
    covered = np.zeros((spec.blocks, spec.blocks), bool)
    if added is not None:
        covered[added[:, 0], added[:, 1]] = True
    wanted = np.ones_like(covered) if among is None else among.copy()
    if removed is not None:
        wanted[removed[:, 0], removed[:, 1]] = False
    states = _bound(spec, rules, covered, wanted)

    undecided = states == State.PARTIAL.value
    blocks = np.argwhere(undecided).astype(np.int32)
    whole = covered[undecided]
    token_rules = [rule for rule in rules if rule.unit == "tokens"]
    samples, kind_of_block = _kinds(spec, token_rules, blocks, whole)
    evaluations = len(samples) * spec.block_size**2 * max(1, len(token_rules))
    _refuse_above(evaluations, limits.MAX_EVALUATED_PAIRS, "token pairs")
    masks = _evaluate(spec, token_rules, blocks[samples], whole[samples])

    pairs = pairs_in(masks)
    is_partial = (pairs > 0) & (pairs < spec.block_size**2)
    state_of_kind = np.select([is_partial, pairs > 0], [State.PARTIAL, State.FULL], State.EMPTY)
    states[undecided] = state_of_kind[kind_of_block]
    states.flags.writeable = False
    mask_of_kind = np.zeros(len(samples), np.int32)
    masks, mask_of_kind[is_partial] = distinct_masks(masks[is_partial])
    keep = is_partial[kind_of_block]
    return BlockLayout(
        spec.seq_len,
        spec.block_size,
        states,
        blocks[keep],
        mask_of_kind[kind_of_block[keep]],
        masks,
    )


def _refuse_above(count: int | np.integer, limit: int, what: str) -> None:
    if count > limit:
        raise PatternError(
            f"The token rules and documents need {count:,} {what} looked at one by one, and the "
            f"limit is {limit:,}. Shorten seq_len, or give the rules in blocks."
        )


def _bound(spec: Spec, rules: Sequence[Rule], covered: Mask, wanted: Mask) -> NDArray[np.uint8]:
    """States, with PARTIAL for undecided. Adds to `covered` the blocks one rule allows whole."""
    index = positions(spec.blocks)
    states, undecided = np.empty(covered.shape, np.uint8), 0
    for rows in slabs(*covered.shape):
        queries, keys = _span(spec, index[rows, None]), _span(spec, index)
        touched = np.zeros_like(covered[rows])
        for rule in rules:
            if rule.unit == "blocks":
                covered[rows] |= rule.allows(index[rows, None], index, spec.blocks)
            else:
                bounds = rule.bounds(queries, keys, spec.seq_len)
                touched |= bounds.maybe_some
                covered[rows] |= bounds.surely_all
        dense = _dense_bounds(spec, queries, keys)
        states[rows] = ((touched | covered[rows]) & dense.maybe_some) * np.uint8(State.PARTIAL)
        states[rows][covered[rows] & dense.surely_all] = State.FULL
        states[rows] *= wanted[rows]
        undecided += int(np.count_nonzero(states[rows] == State.PARTIAL.value))
        _refuse_above(undecided, limits.MAX_UNDECIDED_BLOCKS, "or more partial blocks")
    return states


def _kinds(
    spec: Spec, token_rules: Sequence[Rule], blocks: Indices, whole: Mask
) -> tuple[Indices, Indices]:
    """Groups blocks whose masks must be equal: one sample of each kind, and each block's kind."""
    queries, keys = _span(spec, blocks[:, 0]), _span(spec, blocks[:, 1])
    traits: list[Indices | Mask] = [whole]
    if spec.causal:
        traits.append(queries.first == keys.first)
    if spec.documents:
        traits.append(spec.document_of(queries.first) - spec.document_of(keys.first))
    for span in (queries, keys):
        cut = spec.document_of(span.first) != spec.document_of(span.last)
        traits.append(np.where(cut | (span.last >= spec.seq_len), span.first, -1))
    for rule in token_rules:
        matters = rule.bounds(queries, keys, spec.seq_len).maybe_some & ~whole
        traits.append(matters)
        traits.extend(part * matters for part in rule.signature(queries, keys, spec.seq_len))

    kinds, kind_count = np.zeros(len(blocks), np.int64), 1
    for trait in traits:
        values = trait.astype(np.int64) - trait.min(initial=0)
        value_count = int(values.max(initial=0)) + 1
        if kind_count * value_count >= 2**63:
            kinds, kind_count = np.unique(kinds, return_inverse=True)[1], len(blocks)
        kinds, kind_count = kinds * value_count + values, kind_count * value_count
    _, samples, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    return samples, kinds


def _evaluate(spec: Spec, token_rules: Sequence[Rule], blocks: Indices, whole: Mask) -> PackedMasks:
    size, last = spec.block_size, spec.seq_len - 1
    masks = np.empty((len(blocks), size, -(-size // 8)), np.uint8)
    for some in slabs(len(blocks), size * size):
        query = blocks[some, 0, None, None] * size + positions(size)[:, None]
        key = blocks[some, 1, None, None] * size + positions(size)
        inside = (query <= last) & (key <= last)
        query, key = np.minimum(query, last), np.minimum(key, last)
        allowed = whole[some, None, None]
        for rule in token_rules:
            allowed = allowed | rule.allows(query, key, spec.seq_len)
        masks[some] = pack(allowed & inside & spec.dense_allows(query, key))
    return masks
