"""A KV cache that drops the keys which no later query can attend.

A dropped key's slot is given to a later token, so the keys are in no order, and a table on the host
says which token each slot holds. Keys are stored with their positions already encoded, so their
order does not change the logits.
"""

import math
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import (
    CacheLayerMixin,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)

from bsviz.analysis.cost.kv_cache import _last_queries
from bsviz.errors import PatternError
from bsviz.integrations.transformers import running
from bsviz.integrations.transformers.combined import LayerPatterns, intersection
from bsviz.integrations.transformers.operands import Operands, Packing
from bsviz.integrations.transformers.rows import Rows
from bsviz.integrations.transformers.single_query import KeyLists, attend_lists, gathered
from bsviz.pattern.indices import Indices, Mask

_FREE = -1


@lru_cache(maxsize=64)
def _last_attending(patterns: LayerPatterns, radius: int | None) -> Indices:
    """[seq_len + 1]: for each key's position, that of the last query which attends it in any head.
    The last entry is for free slots.
    """
    inside = {intersection(each, each.seq_len, radius, None) for each in set(patterns.heads)}
    return np.append(reduce(np.maximum, map(_last_queries, inside)), -1)


class _Slots:
    """Which token each slot holds. It never changes, so layers that drop the same keys share one,
    and the host does the work of a decoding step once for all of them.
    """

    def __init__(self, tokens: Indices, length: int) -> None:
        self.tokens = tokens
        """[batch, slots]: indices into the row, or _FREE."""
        self.length = length
        """The tokens so far, including the dropped ones."""

    def appended(self, count: int) -> "_Slots":
        new = np.tile(self.length + np.arange(count), (len(self.tokens), 1))
        return _Slots(np.hstack([self.tokens, new]), self.length + count)

    @cached_property
    def with_next_token(self) -> tuple["_Slots", list[int]]:
        """Puts one token into each sample's first free slot, and also returns those slots."""
        tokens = self.tokens.copy()
        slots = tokens.argmin(axis=1).tolist() if tokens.size else []
        if not slots or any(tokens[place] != _FREE for place in enumerate(slots)):
            tokens = np.pad(tokens, [(0, 0), (0, 1)], constant_values=_FREE)
            slots = tokens.argmin(axis=1).tolist()
        for place in enumerate(slots):
            tokens[place] = self.length
        return _Slots(tokens, self.length + 1), slots

    def keeping(self, kept: Mask) -> "_Slots":
        return _Slots(np.where(kept, self.tokens, _FREE), self.length)

    def needed_later(self, patterns: LayerPatterns, rows: Rows) -> Mask:
        """[batch, slots]: the keys that the next query or a later one may attend."""
        if rows.real is None and not rows.chunk and not patterns.allows_all(True):
            return _last_attending(patterns, rows.radius)[self.tokens] >= self.length
        # The model's own window or chunk never returns to a key that it has left.
        needed = rows.allows(np.array([self.length]), self.tokens)[:, 0]
        if patterns.allows_all(True):
            return needed
        last = _last_attending(patterns, rows.radius).take(rows.positions(self.tokens), mode="clip")
        newest = rows.positions(np.full((rows.batch, 1), self.length - 1))
        return needed & (last > np.minimum(newest, rows.counts[:, None] - 1))

    def key_lists(self, patterns: LayerPatterns, rows: Rows, heads: int) -> list[KeyLists]:
        """The slots that the newest token attends."""
        query = np.array([self.length - 1])
        allowed = rows.allows(query, self.tokens)[:, None]
        if not patterns.allows_all(True):
            positions = rows.positions(np.tile(query, (rows.batch, 1))), rows.positions(self.tokens)
            allowed = running.with_patterns(allowed, patterns, *positions, heads)
        return [KeyLists.of(each) for each in allowed[:, :, 0].swapaxes(0, 1)]


class EvictingLayer(DynamicLayer):
    """`keys` and `values` are [batch, key heads, slots, head size]."""

    keys: Any
    values: Any

    def __init__(self, prompts: dict[tuple[int, int], _Slots], stock_window: int | None) -> None:
        """`prompts` lets the layers share the table of their first step, by batch size and length."""
        super().__init__()
        self._prompts, self._stock_window = prompts, stock_window
        # transformers takes a sliding mask's size from the first layer that says it is sliding.
        self.is_sliding = stock_window is not None
        self.record_past = False
        """transformers sets it when it may take tokens back. Keys are then dropped only in `crop`."""
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._slots: _Slots | None = None
        self._served: tuple[str, int | None, int | None] | None = None
        self._latest: tuple[LayerPatterns, Rows] | None = None
        self._awaits_attention = False
        self._complete_from = 0
        """The shortest length from which decoding can go on with the keys that are left."""

    def get_seq_length(self) -> int:
        return self._slots.length if self._slots else 0

    def update(
        self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if self._awaits_attention:
            raise PatternError(
                "A call with this evicting cache failed after it had stored some keys. Start a new "
                "cache."
            )
        self._awaits_attention = True
        batch, _, count, _ = keys.shape
        if self._slots is None:
            self.lazy_initialization(keys, values)
            if (batch, count) not in self._prompts:
                self._prompts.clear()
                self._prompts[batch, count] = _Slots(np.empty((batch, 0), np.int64), 0).appended(
                    count
                )
            self._slots, self.keys, self.values = self._prompts[batch, count], keys, values
        elif count > 1:
            self._slots = self._slots.appended(count)
            self.keys = torch.cat([self.keys, keys], 2)
            self.values = torch.cat([self.values, values], 2)
        else:
            self._slots, slots = self._slots.with_next_token
            self.keys = _written(self.keys, keys, slots)
            self.values = _written(self.values, values, slots)
        return self.keys, self.values

    def attend(
        self, operands: Operands, patterns: LayerPatterns, rows: Rows, packing: Packing
    ) -> Tensor:
        """Runs the attention on what `update` returned, and then drops keys."""
        slots, served = self._slots, (patterns.key, rows.radius, rows.chunk)
        assert slots is not None
        if rows.pairs is not None or rows.may_hide_padding or not rows.causal:
            raise PatternError(
                "An evicting cache needs a causal model and a 2-D attention_mask, because another "
                "mask does not say which keys later tokens need."
            )
        if self._served not in (None, served):
            raise PatternError(
                "This evicting cache was filled under another pattern, and may have dropped keys "
                "that this one needs. Start a new cache."
            )
        if (
            rows.radius is None
            and not rows.chunk
            and slots.length > (self._stock_window or math.inf)
        ):
            raise PatternError(
                f"This model's own cache has a window of {self._stock_window:,} tokens, but its mask "
                "has none, so an evicting cache would change its results."
            )
        if operands.k.shape[2] != slots.tokens.shape[1]:
            raise PatternError("This model adds keys to the cached ones, so none can be dropped.")
        if self._latest and not rows.has_padding_of(self._latest[1]):
            raise PatternError(
                "The attention_mask changes which cached tokens are padding, but this evicting cache "
                "may have dropped keys that the new mask needs. Start a new cache."
            )
        self._served, self._latest = served, (patterns, rows)
        if rows.queries > 1 or slots.length == 1:
            output = running.attend(_in_order(operands, slots, rows), patterns, rows, packing)
        else:
            name = "lists", slots, patterns.key
            if name not in rows.memo:
                patterns.check_length(max(rows.counts.tolist()))
                rows.memo[name] = self._key_lists(slots, patterns, rows, operands.q.shape[1])
            output = attend_lists(operands, rows, rows.memo[name])
        self._awaits_attention = False
        if not self.record_past:
            self._drop(compact=rows.queries > 1 or slots.length == 1)
        return output

    def _key_lists(
        self, slots: _Slots, patterns: LayerPatterns, rows: Rows, heads: int
    ) -> list[KeyLists]:
        # With a window and sinks, the new token attends exactly the keys that were kept for it.
        has_just_dropped = self._complete_from == slots.length - 1
        if has_just_dropped and patterns.never_returns and rows.real is None:
            return [KeyLists.of(slots.tokens != _FREE)]
        return slots.key_lists(patterns, rows, heads)

    def _drop(self, compact: bool) -> None:
        """Frees the slots of keys that are no longer needed. `compact` also frees their memory."""
        assert self._slots is not None
        assert self._latest is not None
        slots, (patterns, rows) = self._slots, self._latest
        name = "kept", slots, patterns.key, compact
        if name not in rows.memo:
            needed, order = slots.needed_later(patterns, rows), None
            kept = slots.keeping(needed)
            if compact:
                order = np.argsort(~needed, axis=1, kind="stable")[:, : needed.sum(axis=1).max()]
                kept = _Slots(np.take_along_axis(kept.tokens, order, axis=1), slots.length)
            rows.memo[name] = kept, order
        self._slots, order = rows.memo[name]
        self._complete_from = slots.length
        if order is not None:
            index = rows.on_device(order, self.keys.device)
            self.keys = gathered(self.keys, index)
            self.values = gathered(self.values, index)

    def activate_past_recording(self, **unused: Any) -> None:
        self.record_past = True

    def crop(self, tokens_to_remove: int) -> None:
        """Takes back the last tokens. transformers gives their number with a minus sign."""
        if self._slots is None:
            return
        if tokens_to_remove > 0:
            raise PatternError(f"crop takes a negative number of tokens, not {tokens_to_remove}.")
        length = self._slots.length + int(tokens_to_remove)
        if not self._complete_from <= length <= self._slots.length:
            raise PatternError(
                f"An evicting cache cannot go from {self._slots.length:,} tokens to {length:,}. To "
                "take tokens back, call its activate_past_recording() before they are added."
            )
        self._slots = _Slots(self._slots.keeping(self._slots.tokens < length).tokens, length)
        self._drop(compact=True)

    def batch_select_indices(self, indices: Any) -> None:
        if self._slots is None:
            return
        index = torch.as_tensor(indices, device=self.keys.device)
        self.keys, self.values = self.keys[index], self.values[index]
        samples = index.cpu().numpy()
        tokens = self._slots.tokens[samples]
        if self._latest:
            self._latest = self._latest[0], self._latest[1].of_samples(samples)
        # The beams of one sample hold the same tokens, so the layers can go on sharing their table.
        if not np.array_equal(tokens, self._slots.tokens):
            self._slots = _Slots(tokens, self._slots.length)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self._slots is not None:
            self.batch_select_indices(torch.arange(len(self.keys)).repeat_interleave(repeats))


def _written(states: Tensor, new: Tensor, slots: list[int]) -> Tensor:
    """Puts one token [batch, heads, 1, head size] into each sample's slot, in place if possible."""
    if max(slots) == states.shape[2]:
        states = torch.cat([states, new], 2)
        if min(slots) == states.shape[2] - 1:
            return states
    elif torch.is_grad_enabled() or (
        states.is_inference() and not torch.is_inference_mode_enabled()
    ):
        # A backward pass needs the old contents.
        states = states.clone()
    if min(slots) == max(slots):
        states.narrow(2, slots[0], 1).copy_(new)
    else:
        states[range(len(slots)), :, slots] = new[:, :, 0].to(states.dtype)
    return states


def _in_order(operands: Operands, slots: _Slots, rows: Rows) -> Operands:
    """Puts each key at its token's index, with zeros for the dropped ones. It is temporary."""
    if rows.queries == slots.length:
        return operands
    samples, used = np.nonzero(slots.tokens != _FREE)
    places = np.stack([samples, used, slots.tokens[samples, used]])
    sample, slot, token = rows.on_device(places, operands.q.device)

    def spread(states: Tensor) -> Tensor:
        result = states.new_zeros((*states.shape[:2], slots.length, states.shape[3]))
        result[sample, :, token] = states[sample, :, slot]
        return result

    return operands.with_keys(spread(operands.k), spread(operands.v))


class EvictingCache(DynamicCache):
    """A transformers cache that keeps only the keys which a later query can attend."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)
        prompts: dict[tuple[int, int], _Slots] = {}
        self.is_expected = False
        """Whether a patched attention layer is running, which knows how the keys are stored."""
        self._updated: EvictingLayer | None = None
        for number, layer in enumerate(self.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                self.layers[number] = EvictingLayer(prompts, getattr(layer, "sliding_window", None))
            elif isinstance(layer, CacheLayerMixin):
                raise PatternError(
                    f"Layer {number} needs a {type(layer).__name__}, from which keys cannot be dropped."
                )

    @property
    def nbytes(self) -> int:
        """The memory that the keys and values take, including free slots."""
        used = [
            each for each in self.layers if isinstance(each, EvictingLayer) and each.is_initialized
        ]
        return sum(each.keys.nbytes + each.values.nbytes for each in used)

    @torch.compiler.disable
    def update(
        self, keys: Tensor, values: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if not self.is_expected:
            raise PatternError("An evicting cache works only in a model that is patched.")
        self._updated = self.layers[layer_idx]
        return self._updated.update(keys, values)

    def take_updated_layer(self) -> EvictingLayer:
        layer, self._updated = self._updated, None
        if layer is None:
            raise PatternError(
                "This model attends the same cached keys in another layer or a second call, so an "
                "evicting cache cannot know when to drop them."
            )
        return layer
