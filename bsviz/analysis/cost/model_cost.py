"""What attention costs in a whole model, for one sequence. docs/definitions.md defines each figure."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bsviz.analysis import local
from bsviz.analysis.cost.kv_cache import live_keys
from bsviz.analysis.work.counts import work
from bsviz.errors import PatternError
from bsviz.pattern import Pattern, Stack, editing
from bsviz.pattern.editing.stacks import block_size_at
from bsviz.pattern.layout.tokens import token_mask
from bsviz.pattern.model import Layer, Model, Selection
from bsviz.pattern.presets.model_plan import DENSE
from bsviz.progress import Report, silent, within

ELEMENT_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4, "float8": 1}
EXAMPLE_HEAD_SIZE = 128
_CURVE_LENGTHS = [2**power for power in range(10, 21)]


@dataclass(frozen=True)
class Cost:
    """The bytes are None where attention is not causal, since nothing is then decoded."""

    kv_cache_bytes: int | None
    prefill_flops: int
    decode_bytes_per_token: int | None


def total(costs: Iterable[Cost]) -> Cost:
    rows = [
        (each.kv_cache_bytes, each.prefill_flops, each.decode_bytes_per_token) for each in costs
    ]
    kept, flops, read = (
        None if None in column else sum(column) for column in zip(*rows, strict=True)
    )
    return Cost(kept, flops or 0, read)


@dataclass(frozen=True)
class ModelCost:
    seq_len: int
    layers: tuple[Cost, ...]
    dense_layers: tuple[Cost, ...]
    """The same layers with dense attention."""

    @property
    def total(self) -> Cost:
        return total(self.layers)

    @property
    def dense(self) -> Cost:
        return total(self.dense_layers)


def example_layers(count: int, heads: int, kv_heads: int, head_size: int) -> tuple[Layer, ...]:
    """Equal layers, for a stack that comes from no model."""
    sizes = {"heads": heads, "kv_heads": kv_heads, "head_size": head_size}
    return Model.from_dict({"layers": [sizes]}).layers * count


class _Counter:
    """Counts layers. Most of a model's layers are alike, so it remembers what it has counted."""

    def __init__(self, element_bytes: int) -> None:
        self.element_bytes = element_bytes
        self.layer = cache(self._layer)
        self.dense_layer = cache(self._dense_layer)
        self._pairs, self._keys = cache(_allowed_pairs), cache(_kept_and_read)

    def _dense_layer(self, layer: Layer, heads: tuple[Pattern, ...]) -> Cost:
        if layer.kind == "feed-forward":
            return Cost(0, 0, 0)
        dense = (each.replace(rules=DENSE, add_blocks=(), remove_blocks=()) for each in heads)
        return self._with_patterns(layer, tuple(dense))

    def _layer(self, layer: Layer, heads: tuple[Pattern, ...]) -> Cost:
        if layer.selection:
            if heads[0].seq_len < layer.selection.dense_below:
                return self.dense_layer(layer, heads)
            return self._with_selection(layer, layer.selection, heads[0])
        return self._with_patterns(layer, heads) if layer.has_pattern else Cost(0, 0, 0)

    def _with_patterns(self, layer: Layer, listed: tuple[Pattern, ...]) -> Cost:
        heads = [listed[head % len(listed)] for head in range(layer.heads)]
        flops = 2 * pair_size(layer) * sum(map(self._pairs, heads))
        if not all(pattern.causal for pattern in listed):
            return Cost(None, flops, None)
        # Consecutive query heads share a key head, and all heads share a latent.
        size = layer.heads if layer.latent_size else layer.heads // layer.kv_heads
        groups = Counter(frozenset(heads[at : at + size]) for at in range(0, layer.heads, size))
        kept = sum(count * self._keys(group)[0] for group, count in groups.items())
        read = sum(count * self._keys(group)[1] for group, count in groups.items())
        key_bytes = (layer.latent_size or pair_size(layer)) * self.element_bytes
        return Cost(0 if layer.shares_cache else kept * key_bytes, flops, read * key_bytes)

    def _with_selection(self, layer: Layer, selection: Selection, placeholder: Pattern) -> Cost:
        if not placeholder.causal or placeholder.documents:
            raise PatternError("Keys chosen at run time are counted for one causal document only.")
        length, stride = placeholder.seq_len, selection.index_stride
        visible = np.arange(1, length + 1)
        pairs, scored = int(visible.clip(max=selection.keys).sum()), int((visible // stride).sum())
        index_flops = 2 * selection.index_head_size * selection.index_heads * scored
        index_keys = selection.index_kv_heads * (length // stride) if selection.index_heads else 0
        index_bytes = index_keys * selection.index_head_size * self.element_bytes
        token_bytes = (layer.latent_size or layer.kv_heads * pair_size(layer)) * self.element_bytes
        return Cost(
            (0 if layer.shares_cache else length * token_bytes) + index_bytes,
            2 * chosen_pair_size(layer) * layer.heads * pairs + index_flops,
            min(length, selection.keys) * token_bytes + index_bytes,
        )


def pair_size(layer: Layer) -> int:
    """The numbers in one key and its value. A pair multiplies and adds each of them once."""
    return layer.head_size + (layer.value_size or layer.head_size)


def chosen_pair_size(layer: Layer) -> int:
    """Like `pair_size`, for keys that are chosen at run time."""
    if latent := layer.latent_size:
        # Each query has its own keys, so its heads multiply with the latents themselves.
        return latent + (layer.latent_value_size or latent)
    return pair_size(layer)


def _allowed_pairs(pattern: Pattern) -> int:
    return local.allowed_pairs(pattern) if local.is_local(pattern) else work(pattern).allowed_pairs


def _kept_and_read(patterns: frozenset[Pattern]) -> tuple[int, int]:
    """For the query heads of one key head: the peak of live keys, and the last token's keys."""
    rows = [token_mask(each, np.array([each.seq_len - 1], np.int32))[0] for each in patterns]
    return int(live_keys(*patterns).max()), int(np.any(rows, axis=0).sum())


def model_cost(
    stack: Stack, layers: tuple[Layer, ...], element_bytes: int, report: Report = silent
) -> ModelCost:
    """`layers` are those of the stack's model, or `example_layers`. The stack repeats to fill them."""
    counter, own, dense = _Counter(element_bytes), [], []
    for at, layer in enumerate(layers):
        report(at / len(layers), "Counting each layer's cost")
        heads = stack.layers[at % len(stack.layers)]
        own.append(counter.layer(layer, heads))
        dense.append(counter.dense_layer(layer, heads))
    return ModelCost(stack.seq_len, tuple(own), tuple(dense))


def cost_by_length(
    stack: Stack, layers: tuple[Layer, ...], element_bytes: int, report: Report = silent
) -> tuple[ModelCost, ...]:
    """With the rules as they are. Patterns that need a layout go only up to their own length."""
    used = zip(layers, stack.layers, strict=False)
    is_quick = all(
        local.is_local(each) for layer, heads in used if layer.has_pattern for each in heads
    )
    lengths = {n for n in _CURVE_LENGTHS if is_quick or n < stack.seq_len} - {stack.seq_len}
    points = [model_cost(stack, layers, element_bytes, within(report, 0, 0.5))]
    for nth, length in enumerate(sorted(lengths)):
        report(0.5 + nth / len(lengths) / 2, "Counting the cost at other lengths")
        # The curve skips a length that is past a limit or does not fit an explicit mask.
        with contextlib.suppress(PatternError):
            new = {each.digest: _at_length(each, length) for each in stack.distinct}
            resized = Stack([[new[each.digest] for each in heads] for heads in stack.layers])
            points.append(model_cost(resized, layers, element_bytes))
    return tuple(sorted(points, key=lambda each: each.seq_len))


def _at_length(pattern: Pattern, length: int) -> Pattern:
    fitted = pattern.replace(block_size=block_size_at(pattern, length))
    return editing.at_length(fitted, length, crop=True)
