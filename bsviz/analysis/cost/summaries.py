"""A model's cost in words and table rows, for both the app and the command line."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bsviz import wording
from bsviz.analysis.cost.model_cost import Cost, ModelCost, chosen_pair_size, pair_size, total
from bsviz.pattern import Stack
from bsviz.pattern.model import Layer, Model
from bsviz.pattern.presets.naming import layer_name

_MOST_LISTED_LAYERS = 6


def flops(count: float) -> str:
    for prefix in ("", "k", "M", "G", "T", "P", "E"):
        if count < 999.5 or prefix == "E":
            break
        count /= 1000
    return f"{count:.3g} {prefix}FLOP"


class Measure(NamedTuple):
    field: str
    title: str
    format: Callable[[float], str]
    meaning: str

    def of(self, cost: Cost) -> int | None:
        value: int | None = getattr(cost, self.field)
        return value

    def text(self, cost: Cost) -> str:
        return "–" if (value := self.of(cost)) is None else self.format(value)

    def share(self, part: Cost, whole: Cost) -> str:
        value, limit = self.of(part), self.of(whole)
        return wording.percent(value / limit) if value is not None and limit else "–"


KV_CACHE, PREFILL, DECODE = MEASURES = (
    Measure(
        "kv_cache_bytes",
        "KV cache",
        wording.byte_size,
        "The keys and values that the layers must keep, if each drops a key as soon as it can.",
    ),
    Measure(
        "prefill_flops",
        "Prefill operations",
        flops,
        "The multiplications and additions in attention when the model reads the whole sequence. "
        "Projections and feed-forward layers are not counted.",
    ),
    Measure(
        "decode_bytes_per_token",
        "Read per decoded token",
        wording.byte_size,
        "The part of the cache that the sequence's last token reads. The weights are not counted.",
    ),
)


def layer_groups(stack: Stack, layers: Sequence[Layer]) -> dict[str, list[int]]:
    """The numbers of the layers of each name."""
    groups: dict[str, list[int]] = {}
    for at, layer in enumerate(layers):
        groups.setdefault(layer_name(layer, stack.layers[at % len(stack.layers)]), []).append(at)
    return groups


def layer_list(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:_MOST_LISTED_LAYERS]))
    return shown + (", …" if len(numbers) > _MOST_LISTED_LAYERS else "")


def sizes(layers: Sequence[Layer]) -> str:
    """Such as "36 layers, 64 query heads on 8 key heads, head size 64"."""

    def each(field: str) -> str:
        values = sorted({getattr(layer, field) for layer in layers} - {None})
        return " or ".join(f"{value:,}" for value in values)

    def heads(field: str, kind: str) -> str:
        return f"{each(field)} {kind} {'head' if each(field) == '1' else 'heads'}"

    latent = each("latent_size")
    keys = f"a latent vector of {latent} numbers" if latent else heads("kv_heads", "key")
    values = f" ({each('value_size')} for values)" if each("value_size") else ""
    return (
        f"{wording.counted(len(layers), 'layer')}, {heads('heads', 'query')} on {keys}, "
        f"head size {each('head_size')}{values}"
    )


def group_rows(
    groups: dict[str, list[int]], layers: Sequence[Layer], cost: ModelCost
) -> list[dict[str, str]]:
    """Each group's cost, with its share of the model's."""
    rows, whole = [], cost.total
    for name, numbers in groups.items():
        part = total(cost.layers[at] for at in numbers)
        is_counted = layers[numbers[0]].kind != "linear"
        figures = {
            each.title: f"{each.text(part)} ({each.share(part, whole)})"
            if is_counted
            else "not counted"
            for each in MEASURES
            if each.of(whole)
        }
        rows.append({"Attention": name, "Layers": str(len(numbers)), **figures})
    return rows


def total_rows(name: str, cost: ModelCost) -> list[dict[str, str]]:
    costs = {name: cost.total, f"{name}, if dense": cost.dense}
    return [
        {"Model": title} | {each.title: each.text(found) for each in MEASURES}
        for title, found in costs.items()
    ]


def notes(model: Model, seq_len: int, element_bytes: int) -> list[str]:
    """How the layers that have no fixed pattern are counted, and whether the length is realistic."""
    layers, found = model.layers, []
    if model.max_seq_len and seq_len > model.max_seq_len:
        found.append(
            f"The model's config allows only {model.max_seq_len:,} tokens, so it may not work at "
            "this length."
        )
    if any(layer.selection for layer in layers):
        found.append(
            "The count assumes that each query chooses the most keys allowed. The cache keeps "
            "every key, since any may be chosen later. The indexer's keys and operations are "
            "included; the dense model has no indexer. The indexer's keys are counted in the "
            "cache's dtype, but a model can store them in a smaller one: DeepSeek's own code uses "
            "8 bits."
        )
    if linear := [layer for layer in layers if layer.kind in ("linear", "hybrid")]:
        state = sum(layer.state_size or 0 for layer in linear) * element_bytes
        size = f" ({wording.byte_size(state)} in all)" if state else ""
        found.append(
            f"Linear attention keeps a state of fixed size{size}, and no keys. That state and its "
            "operations are not counted. The dense model has attention in those layers too."
        )
    if any(layer.latent_size for layer in layers):
        found.append(
            "A latent cache holds one short vector for each token, from which all heads compute "
            "their keys and values. The dense model has it too."
        )
    if chooser := next((each for each in layers if each.selection and each.latent_size), None):
        found.append(
            "When keys are chosen, the heads work on the latent vectors directly. Those are longer "
            "than one head's keys, so the model needs "
            f"{2 * chosen_pair_size(chooser):,} operations for each pair and head, where the dense "
            f"model needs {2 * pair_size(chooser):,}. So a short text can cost more than with dense "
            "attention."
        )
    return found
