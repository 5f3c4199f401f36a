"""Reads a model's own mask on the host: where each row's real tokens and documents are."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsviz.compute.derivatives import inside_transform
from bsviz.errors import PatternError
from bsviz.integrations.transformers.arguments import allowed_pairs
from bsviz.integrations.transformers.own_mask import OwnMask
from bsviz.pattern.indices import Indices, Mask


def _as_array(tensor: Tensor) -> NDArray[Any]:
    # Inside torch.func's transforms, a tensor has no memory that numpy could share.
    if inside_transform():
        return np.array(tensor.tolist(), bool if tensor.dtype == torch.bool else None)
    return tensor.cpu().numpy()


class Rows:
    """The rows of one forward pass. Tokens are indexed as in `OwnMask`.

    A token's *position* is the number of real tokens before it in its row.
    """

    def __init__(self, mask: OwnMask, batch: int, queries: int, keys: int) -> None:
        self.batch, self.causal = batch, mask.causal
        self.radius, self.chunk = mask.radius, mask.chunk
        self.first_key, self.queries, self.keys = mask.first_key, queries, keys
        self.is_placed = mask.first_query is not None or queries == keys
        """Whether the queries' indices are known, and not only assumed to be the last ones."""
        self.first_query = keys - queries if mask.first_query is None else int(mask.first_query)
        self.memo: dict[Any, Any] = {}
        """Results that the layers of this forward pass share."""
        self.may_hide_padding = False
        """Whether a 4-D mask hides early cached keys, which may be padding or outside a window."""
        self._is_described = mask.is_described
        self._links = None if mask.links is None else _as_array(mask.links)
        real = None if mask.real is None else _as_array(mask.real)
        self.pairs: Mask | None = None
        """[batch or 1, heads or 1, queries, keys], if the other fields do not describe the mask."""
        if mask.pairs is not None:
            real = self._read_pairs(allowed_pairs(mask.pairs, batch, queries, keys), mask, real)
        self.end = self.first_key + keys
        """The index after the last key that may be attended. A static cache has more slots."""
        if self.causal and self.pairs is None:
            self.end = self.first_query + queries
        if not self.first_key <= self.end <= self.first_key + keys:
            raise PatternError(
                f"The model's mask is for {self.end - self.first_key:,} keys, but its attention was "
                f"given {keys:,}."
            )
        if self.causal and self._links is not None and self._links[1].any():
            raise PatternError(
                "The model lets tokens see later ones (as for a bidirectional prefix or an image), "
                "which bsviz cannot follow under torch.compile."
            )
        self._read_padding(real)

    def _read_pairs(self, pairs: Tensor, mask: OwnMask, real: Mask | None) -> Mask | None:
        """Keeps the pairs, unless causality and left padding explain them. Returns the real tokens."""
        if mask.is_described:
            self.pairs = _as_array(pairs)
            return real
        # The keys before the first one that any query attends are taken to be padding.
        has_begun = pairs.any(2).any(1).cumsum(1) > 0
        cached, found = self.first_query - self.first_key, _as_array(has_begun)
        # A sliding cache has dropped its first keys, so the mask says nothing about those.
        self.may_hide_padding = self.first_key > 0 or (cached > 0 and not found.all())
        if self.causal and 0 <= cached <= self.keys - self.queries:
            plain = has_begun[:, None, None].expand(-1, 1, self.queries, -1).tril(cached)
            is_plain = bool((pairs == plain).all())
        else:
            is_plain = not self.causal and bool(pairs.all())
        if not is_plain:
            self.pairs = _as_array(pairs)
        return np.pad(found, [(0, 0), (self.first_key, 0)], constant_values=True)

    def _read_padding(self, real: Mask | None) -> None:
        self.real: Mask | None = None
        """[batch, end], or None if there is no padding."""
        self.starts, self.ends = np.zeros(self.batch, np.int64), np.full(self.batch, self.end)
        self.counts, self.has_holes = self.ends, False
        if real is None or (real := real[:, : self.end]).all():
            return
        self.real = real = np.broadcast_to(real, (self.batch, self.end))
        self.counts = np.array([np.count_nonzero(row) for row in real])
        self.starts = real.argmax(axis=1)
        self.ends = self.starts + self.counts
        self.has_holes = not all(
            row[start:end].all()
            for row, start, end in zip(real, self.starts, self.ends, strict=True)
        )

    @cached_property
    def _position_table(self) -> Indices:
        assert self.real is not None
        return self.real.cumsum(axis=1) - 1

    def positions(self, tokens: Indices) -> Indices:
        """Takes and returns [batch, count]. The position of padding has no meaning."""
        if self.has_holes:
            return np.take_along_axis(self._position_table, tokens, axis=1)
        return tokens - self.starts[:, None]

    def allows(self, queries: Indices, keys: Indices) -> Mask:
        """[batch, queries, keys] for indices of [queries] and [batch, keys]. It ignores `pairs`."""
        query, key = queries[:, None], keys[:, None]
        allowed = (key <= (query if self.causal else np.full_like(query, self.end))) & (key >= 0)
        if self.radius is not None:
            allowed &= abs(query - key) <= self.radius
        if self.chunk:
            start = self.starts[:, None, None]
            allowed &= (query - start) // self.chunk == (key - start) // self.chunk
        if self.real is not None:
            allowed &= np.take_along_axis(self.real, keys, axis=1)[:, None]
        return allowed

    def _on_host(self, name: str, tensor: Tensor) -> Indices:
        if name not in self.memo:
            self.memo[name] = _as_array(tensor)
        return self.memo[name]

    def restarts(self, position_ids: Tensor | None, with_repeats: bool = True) -> Mask:
        """[batch, queries]: the real tokens whose `position_ids` fall back, as at a new document.

        `with_repeats` also counts a repeat of the first id, which follows a document of one token.
        """
        found = np.zeros((self.batch, self.queries), bool)
        if position_ids is not None:
            ids = self._on_host("position_ids", position_ids)
            found[:, 1:] = with_repeats & (ids[:, 1:] <= np.minimum(ids[:, :-1], ids[:, :1]))
            found[:, 1:] |= ids[:, 1:] < ids[:, :-1]
        if self.real is not None and found.any():
            real = self.real[:, self.first_query : self.first_query + self.queries]
            found[:, 1:] &= real[:, 1:] & real[:, :-1]
        return found

    def borders(self, position_ids: Tensor | None) -> Mask | None:
        """[batch, queries]: the tokens at which the model's mask starts another packed document.
        It is None if nothing is packed.
        """
        if "borders" not in self.memo:
            found = self._borders(position_ids)
            self.memo["borders"] = found if found is not None and found.any() else None
        return self.memo["borders"]

    def _borders(self, position_ids: Tensor | None) -> Mask | None:
        if self.first_query or self.queries == 1:
            return None
        if self.pairs is not None:
            found = self.restarts(position_ids)
            pairs = np.broadcast_to(self.pairs, (self.batch, *self.pairs.shape[1:]))
            for sample, token in np.argwhere(found):
                crosses = pairs[sample, :, token:, :token].any()
                found[sample, token] = not crosses
            return found
        if self._links is None or self.radius == 0:
            return None
        found = np.pad(~self._links[0], [(0, 0), (1, 0)])
        if not self.chunk:
            return found
        # The end of a chunk also breaks a link, so only the position_ids show the documents.
        documents = self.restarts(position_ids)
        places = self.positions(np.arange(self.queries)[None].repeat(self.batch, 0))
        places = places - latest_border(documents)
        if (found != (places % self.chunk == 0))[:, 1:].any():
            raise PatternError(
                "In a model with chunks, the position_ids of each packed document must count from 0."
            )
        return documents

    def has_unexplained_gaps(self, borders: Mask | None) -> bool:
        """Whether a caller's 4-D mask may hold padding or documents that positions would miss."""
        if self.pairs is None or self._is_described:
            return False
        pairs = self.pairs.max(axis=1)
        attended = pairs.any(1)
        has_later = np.logical_or.accumulate(attended[:, ::-1], axis=1)[:, ::-1]
        has_earlier = attended.cumsum(1) - attended > 0
        if (has_earlier & has_later & ~attended).any():
            return True
        if self.first_query:
            return False
        first_keys = np.where(pairs.any(2), pairs.argmax(2), self.keys)
        first_keys = np.minimum.accumulate(first_keys[:, ::-1], axis=1)[:, ::-1]
        # No query from this token on attends an earlier key, though an earlier key is in use.
        is_cut = (first_keys == np.arange(self.queries)) & has_earlier[:, : self.queries]
        return bool((is_cut if borders is None else is_cut & ~borders).any())

    def of_samples(self, index: Indices) -> "Rows":
        """The rows of these samples. It serves a cache, which never has `pairs`."""
        rows = copy.copy(self)
        rows.starts, rows.ends, rows.counts = (
            self.starts[index],
            self.ends[index],
            self.counts[index],
        )
        rows.batch, rows.memo = len(rows.starts), {}
        rows.real = None if self.real is None else self.real[index]
        vars(rows).pop("_position_table", None)
        return rows

    def has_padding_of(self, earlier: "Rows") -> bool:
        """Whether the tokens before these queries are padding exactly where they were earlier."""
        if self.real is None and earlier.real is None:
            return True
        name = "same padding", id(earlier.real)
        if name not in self.memo:
            now, before = (
                True if rows.real is None else rows.real[:, : self.first_query]
                for rows in (self, earlier)
            )
            self.memo[name] = bool(np.all(now == before))
        return self.memo[name]

    def check_lengths(self, cu_seq_lens: Tensor, borders: Mask | None) -> None:
        """FlashAttention's cumulative lengths are accepted if they repeat what the mask says."""
        firsts = np.zeros((self.batch, self.queries), bool) if borders is None else borders.copy()
        firsts[:, 0] = True
        listed = self._on_host("cu_seq_lens", cu_seq_lens)
        ends = [*np.flatnonzero(firsts).tolist(), firsts.size]
        if listed.tolist() not in (ends, 2 * ends):
            raise PatternError(
                "cu_seq_lens_q lists other documents than the model's own mask has. transformers "
                "masks packed sequences only with position_ids, use_cache=False and no attention_mask."
            )

    def on_device(self, values: Indices, device: torch.device) -> Tensor:
        """Uploads the values once for all layers."""
        key = values.tobytes(), values.shape, device
        if key not in self.memo:
            self.memo[key] = torch.tensor(values, dtype=torch.int64, device=device)
        return self.memo[key]


def latest_border(borders: Mask) -> Indices:
    """[batch, tokens]: the index of the first token of each token's document."""
    return np.maximum.accumulate(borders * np.arange(borders.shape[1]), axis=1)


def rows_of(mask: OwnMask, batch: int, queries: int, keys: int) -> Rows:
    rows = mask.rows
    if rows is None or (rows.batch, rows.queries, rows.keys) != (batch, queries, keys):
        mask.rows = rows = Rows(mask, batch, queries, keys)
    return rows
