"""Computes the token masks of single blocks, as packed bits.

Where each query attends one interval of keys, a row of the mask is looked up by the interval's
ends. Only rules of other shapes are evaluated pair by pair.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bsviz.pattern.indices import Indices, Interval, positions, slabs
from bsviz.pattern.layout.mask_classes import Undecided
from bsviz.pattern.layout.per_document import LayoutRule
from bsviz.pattern.spec import Spec
from bsviz_kernels.tiles import PackedMasks, pack


def block_masks(spec: Spec, token_rules: Sequence[LayoutRule], blocks: Undecided) -> PackedMasks:
    """[count, block size, ceil(block size / 8)]: the bit-packed token mask of each block."""
    size = spec.block_size
    parts = [part for rule in token_rules for part in rule.parts()]
    masks = np.empty((len(blocks.keys), size, -(-size // 8)), np.uint8)
    for some in slabs(len(masks), size * masks.shape[2]):
        queries, keys, whole = blocks.among(some)
        masks[some] = _dense_masks(spec, _Lines.of(spec, queries), keys)
        if len(cut := np.flatnonzero(~whole)):
            masks[some][cut] &= _rule_masks(spec, parts, queries[cut], keys[cut])
    return masks


class _Lines(NamedTuple):
    """The rows, or the columns, of some blocks. Many blocks share one, so each is listed once."""

    tokens: Indices
    """[lines, block size]"""
    of_block: Indices
    """[blocks] indices into `tokens`."""

    @classmethod
    def of(cls, spec: Spec, blocks: Indices) -> Self:
        lines = np.flatnonzero(np.bincount(blocks)).astype(np.int32)
        tokens = lines[:, None] * spec.block_size + positions(spec.block_size)
        return cls(tokens, lines.searchsorted(blocks))


@lru_cache(maxsize=8)
def _prefixes(size: int) -> NDArray[np.uint8]:
    """[size + 1, ceil(size / 8)]: packed rows, of which row n allows the first n keys."""
    return pack(np.tri(size + 1, size, -1, bool))


def _interval_masks(allowed: Interval, rows: _Lines, keys: Indices) -> PackedMasks:
    """The masks of the blocks in the columns `keys` [count], given the key tokens that each of
    `rows.tokens` attends.
    """
    size = rows.tokens.shape[1]

    def keys_before(token: Indices) -> PackedMasks:
        count = token.take(rows.of_block, axis=0)
        count -= keys[:, None] * size
        return _prefixes(size).take(count, axis=0, mode="clip")

    masks, excluded = keys_before(allowed.end), keys_before(allowed.first)
    masks &= np.invert(excluded, out=excluded)
    return masks


def _dense_masks(spec: Spec, rows: _Lines, keys: Indices) -> PackedMasks:
    """The pairs of each block that causality, documents and the sequence's end allow."""
    allowed = spec.dense_keys(rows.tokens)
    allowed.end[rows.tokens >= spec.seq_len] = 0
    return _interval_masks(allowed, rows, keys)


def _rule_masks(
    spec: Spec, rules: Sequence[LayoutRule], queries: Indices, keys: Indices
) -> PackedMasks:
    """The pairs of each block that any rule allows. Bits that are not dense pairs mean nothing."""
    size, length = spec.block_size, spec.seq_len
    rows, columns = _Lines.of(spec, queries), _Lines.of(spec, keys)
    query, key = np.minimum(rows.tokens, length - 1), np.minimum(columns.tokens, length - 1)
    masks = np.zeros((len(keys), size, -(-size // 8)), np.uint8)
    for rule in rules:
        if (interval := rule.key_interval(query, length)) is not None:
            masks |= _interval_masks(interval, rows, keys)
        elif rule.axis == "key":
            allowed = np.broadcast_to(rule.allows(key, key, length), key.shape)
            masks |= pack(allowed)[columns.of_block, None].repeat(size, axis=1)
        elif rule.axis == "query":
            allowed = np.broadcast_to(rule.allows(query, query, length), query.shape)
            masks[allowed[rows.of_block]] = 0xFF
        else:
            for some in slabs(len(masks), size * size):
                row, column = rows.of_block[some], columns.of_block[some]
                allowed = rule.allows(query[row, :, None], key[column, None], length)
                masks[some] |= pack(np.broadcast_to(allowed, (len(row), size, size)))
    return masks
