"""Runs one layer's attention over the pairs that both its patterns and the model's mask allow."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from bsviz.cache import SizedCache
from bsviz.compute.attention import GivenPatterns
from bsviz.errors import PatternError
from bsviz.integrations.transformers import combined
from bsviz.integrations.transformers.combined import LayerPatterns
from bsviz.integrations.transformers.operands import Operands, Packing
from bsviz.integrations.transformers.rows import Rows, latest_border
from bsviz.integrations.transformers.single_query import (
    KeyLists,
    attend_intervals,
    attend_lists,
    consecutive_keys,
)
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, Mask
from bsviz.pattern.limits import MAX_MASK_SIDE

_LISTED_BLOCK_SIZE = 64
_listed_patterns: SizedCache[list[list[Pattern]]] = SizedCache(
    lambda found: sum(map(len, found)) * found[0][0].seq_len ** 2 // 8, max_bytes=2**27
)


def attend(operands: Operands, patterns: LayerPatterns, rows: Rows, packing: Packing) -> Tensor:
    """Returns [batch, heads, queries, the values' head size]."""
    borders = _checked_borders(patterns, rows, packing)
    operands = operands.sliced(0, rows.end - rows.first_key)
    if borders is not None and rows.pairs is None:
        return _attend_documents(operands, patterns, rows, borders)
    allows_all = patterns.allows_all(rows.causal)
    if not (rows.causal or allows_all or rows.first_query + rows.queries == rows.end):
        raise PatternError(
            f"The layer's {rows.queries:,} queries are not the last of its {rows.keys:,} keys, as in "
            "cross-attention, so a pattern does not fit it."
        )
    if rows.may_hide_padding and not patterns.ignores_position:
        raise PatternError(
            "The 4-D attention_mask leaves out early keys, so bsviz cannot tell padding from a "
            "window, and cannot count the pattern's positions. Give a 2-D attention_mask."
        )
    if not (patterns.ignores_position or len(patterns.borders)) and rows.has_unexplained_gaps(
        borders
    ):
        raise PatternError(
            "The 4-D attention_mask leaves out or separates some tokens, so bsviz cannot count the "
            "pattern's positions. Give padding as a 2-D attention_mask, and give packed documents "
            "position_ids that start again."
        )
    if not rows.is_placed and rows.pairs is not None and patterns.heads:
        raise PatternError(
            f"The attention has {rows.keys:,} keys and a 4-D mask that does not say which tokens they "
            "are, so a pattern cannot be applied to them."
        )
    if rows.pairs is not None or rows.has_holes:
        return _attend_listed(operands, patterns, rows, borders)
    if rows.queries == 1 and rows.causal and patterns.has_intervals:
        return attend_intervals(operands, rows, consecutive_keys(patterns, rows))
    patterns.check_length(max(rows.counts.tolist()))
    first_key = rows.first_key
    if first_key and (rows.chunk or not patterns.ignores_position):
        if rows.queries == 1:
            return _attend_listed(operands, patterns, rows, None)
        # Zeros stand for the keys that a sliding cache has dropped. The model's mask hides them.
        k, v = (torch.nn.functional.pad(each, (0, 0, first_key, 0)) for each in operands[1:3])
        operands, first_key = operands.with_keys(k, v), 0
    return _attend_spans(operands, patterns, rows, first_key)


def _checked_borders(patterns: LayerPatterns, rows: Rows, packing: Packing) -> Mask | None:
    """[batch, queries]: the tokens at which the patterns' positions start again."""
    if rows.queries == 1:
        return None
    borders = rows.borders(packing.position_ids)
    if packing.cu_seq_lens is not None:
        rows.check_lengths(packing.cu_seq_lens, borders)
    if patterns.allows_all(rows.causal):
        return borders
    if len(patterns.borders):
        # A pattern with documents describes the whole row.
        found = rows.restarts(packing.position_ids) | (False if borders is None else borders)
        samples, tokens = np.nonzero(found)
        places = tokens + rows.first_query - rows.starts[samples]
        if not np.isin(places, patterns.borders).all() or (rows.chunk and borders is not None):
            raise PatternError(
                "The row holds packed sequences, but the pattern's documents do not separate them in "
                "the same way as the model's mask. Use a pattern without documents."
            )
        return None
    restarts = rows.restarts(packing.position_ids, with_repeats=False)
    if (restarts if borders is None else restarts & ~borders).any():
        raise PatternError(
            "position_ids start again inside a row, as for packed sequences, but the model's mask "
            "does not separate them. transformers does so only with use_cache=False and no "
            "attention_mask."
        )
    return borders


def _fitted(patterns: LayerPatterns, rows: Rows, length: int, heads: int) -> GivenPatterns:
    """The patterns within the model's window or chunks, for at most `length` tokens."""
    if patterns.allows_all(rows.causal):
        return combined.own_pattern(length, rows.causal, rows.radius, rows.chunk)
    length = min(length, patterns.heads[0].seq_len)
    listed = [
        combined.intersection(each, length, rows.radius, rows.chunk)
        for each in (patterns.heads[:1] if patterns.is_shared else patterns.heads)
    ]
    return listed[0] if patterns.is_shared else [listed[at % len(listed)] for at in range(heads)]


def _attend_spans(
    operands: Operands, patterns: LayerPatterns, rows: Rows, first_key: int
) -> Tensor:
    """For rows whose real tokens are consecutive. `first_key` is the index of k's first token."""
    heads, keys, spans = operands.q.shape[1], rows.end - first_key, None
    if rows.real is not None:
        # Under causality, padding on the right changes no real token's output.
        fits = not patterns.heads or keys <= patterns.heads[0].seq_len
        if rows.starts.any() or not rows.causal or not fits:
            bounds = (np.stack([rows.starts, rows.ends], axis=1) - first_key).clip(min=0)
            spans = rows.on_device(bounds, operands.q.device)
    if spans is None and keys == rows.queries:
        # The fastest kernels need a pattern of exactly the input's length.
        return operands.run(_fitted(patterns, rows, keys, heads), None)
    fitted = _fitted(patterns, rows, combined.rounded_length(keys), heads)
    return operands.run(fitted, rows.first_query - first_key, spans)


def _attend_documents(
    operands: Operands, patterns: LayerPatterns, rows: Rows, borders: Mask
) -> Tensor:
    """Runs each packed document as a sample of its own, so that new lengths need no new pattern.

    Documents of similar length share a call, and so at most half of a call's tokens are padding.
    """
    (batch, heads, tokens, _), device = operands.q.shape, operands.q.device
    firsts = np.flatnonzero(borders | (np.arange(tokens) == 0))
    lengths = np.diff(firsts, append=borders.size)
    patterns.check_length(int(lengths.max()))
    pattern = _fitted(patterns, rows, combined.rounded_length(int(lengths.max())), heads)
    by_token = [each.transpose(1, 2).flatten(0, 1) for each in operands[:3]]
    sizes, outputs = np.ceil(np.log2(lengths)), []
    places, used = np.empty(borders.size, np.int64), 0
    for size in np.unique(sizes):
        first, length = firsts[sizes == size, None], lengths[sizes == size, None]
        offsets = np.arange(length.max())
        is_real, index = offsets < length, first + np.minimum(offsets, length - 1)
        places[index[is_real]] = used + np.flatnonzero(is_real)
        used += index.size
        on_device = rows.on_device(index.ravel(), device)
        q, k, v = (
            each.index_select(0, on_device).unflatten(0, index.shape).transpose(1, 2)
            for each in by_token
        )
        spans = rows.on_device(np.hstack([0 * length, length]), device)
        output = operands._replace(q=q, k=k, v=v).run(pattern, 0, spans)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    output = torch.cat(outputs).index_select(0, rows.on_device(places, device))
    return output.unflatten(0, (batch, tokens)).transpose(1, 2)


def with_patterns(
    allowed: Mask, patterns: LayerPatterns, queries: Indices, keys: Indices, heads: int
) -> Mask:
    """Removes the pairs that the patterns hide from `allowed`, [batch or 1, heads or 1, queries,
    keys]. The positions are [batch, queries] and [batch, keys]. The result's heads repeat.
    """
    listed = patterns.heads[:1] if patterns.is_shared else patterns.heads
    query, key = (
        each.clip(0, listed[0].seq_len - 1) for each in (queries[..., None], keys[:, None])
    )
    found = np.stack([combined.pattern_allows(each, query, key) for each in listed], axis=1)
    return allowed & (found if allowed.shape[1] == 1 else found[:, np.arange(heads) % len(listed)])


def _attend_listed(
    operands: Operands, patterns: LayerPatterns, rows: Rows, borders: Mask | None
) -> Tensor:
    """For any mask. It lists every pair on the host, which is slow for many queries."""
    heads, side = operands.q.shape[1], max(rows.queries, rows.end - rows.first_key)
    if rows.queries > 1 and side > MAX_MASK_SIDE:
        raise PatternError(
            "An attention_mask with padding between real tokens, or with pairs of its own, may have "
            f"up to {MAX_MASK_SIDE:,} keys, not {side:,}. Pad on the left."
        )
    name = "listed", patterns.key, heads
    if rows.queries == 1:
        if name not in rows.memo:
            allowed = _listed_pairs(patterns, rows, None, heads)[:, :, 0]
            rows.memo[name] = [KeyLists.of(each) for each in allowed.swapaxes(0, 1)]
        return attend_lists(operands, rows, rows.memo[name])

    def build() -> list[list[Pattern]]:
        by_sample = [
            [_as_pattern(pairs, side) for pairs in sample]
            for sample in _listed_pairs(patterns, rows, borders, heads)
        ]
        return [[each[at % len(each)] for at in range(heads)] for each in by_sample]

    if name not in rows.memo:
        # Every layer reads a 4-D mask anew, so its patterns are found again by its contents.
        contents = hashlib.sha256()
        for array in (rows.pairs, rows.real, borders):
            contents.update(b"-" if array is None else np.packbits(array).tobytes())
        shape = None if rows.pairs is None else rows.pairs.shape
        sizes = rows.batch, rows.queries, rows.first_query, rows.first_key, rows.end, shape
        key = name, sizes, rows.causal, rows.radius, rows.chunk, contents.digest()
        rows.memo[name] = _listed_patterns.get(key, build)
    return operands.run(rows.memo[name], 0)


def _listed_pairs(patterns: LayerPatterns, rows: Rows, borders: Mask | None, heads: int) -> Mask:
    """[batch, a number of heads that repeats, queries, keys]"""
    queries = rows.first_query + np.arange(rows.queries)
    keys = np.arange(rows.first_key, rows.end)
    query_rows, key_rows = (np.tile(each, (rows.batch, 1)) for each in (queries, keys))
    allowed = rows.allows(queries, key_rows)[:, None] if rows.pairs is None else rows.pairs
    if rows.causal and patterns.causal and (allowed & (keys > queries[:, None])).any():
        raise PatternError(
            "The attention_mask lets tokens see later ones (as for a bidirectional prefix or an "
            "image), which a causal pattern hides. For padding, give a 2-D attention_mask."
        )
    query_positions, key_positions = rows.positions(query_rows), rows.positions(key_rows)
    if borders is not None:
        query_positions = query_rows - np.maximum(latest_border(borders), rows.starts[:, None])
        key_positions = np.pad(query_positions, [(0, 0), (0, len(keys) - rows.queries)])
    patterns.check_length(int(query_positions.max()) + 1)
    if not patterns.allows_all(rows.causal):
        allowed = with_patterns(allowed, patterns, query_positions, key_positions, heads)
    return np.broadcast_to(allowed, (rows.batch, *allowed.shape[1:]))


def _as_pattern(pairs: Mask, side: int) -> Pattern:
    square = np.pad(pairs, [(0, side - count) for count in pairs.shape])
    return Pattern.from_mask(square, _LISTED_BLOCK_SIZE, unit="tokens")
