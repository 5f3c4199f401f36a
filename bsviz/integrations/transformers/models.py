"""Finds a transformers model's self-attention layers, and switches their configs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from bsviz.errors import PatternError
from bsviz.pattern import Stack

IMPLEMENTATION = "bsviz"

# Values of a config's `layer_types`.
_RECURRENT = {"linear_attention", "conv", "mamba", "recurrent"}
_FEED_FORWARD = {"mlp", "moe"}


def is_causal_attention(module: Any) -> bool:
    if not isinstance(getattr(module, "layer_idx", None), int):
        return False
    # transformers takes an attention module without this attribute to be causal.
    default = hasattr(module, "scaling") and "Cross" not in type(module).__name__
    return bool(getattr(module, "is_causal", default))


def _is_encoder_attention(module: Any) -> bool:
    is_bidirectional = getattr(module, "is_causal", None) is False
    return is_bidirectional and hasattr(module, "config") and "Cross" not in type(module).__name__


def _has_decoder(model: Any) -> bool:
    """Some decoders mark neither their self-attention as causal nor their cross-attention as such."""
    return any(type(module).__name__.endswith("Decoder") for module in model.modules())


def attention_layers(model: Any) -> list[nn.Module]:
    """A decoder's causal self-attention layers, or all the attention layers of a plain encoder."""
    layers = list(filter(is_causal_attention, model.modules()))
    if not layers and not _has_decoder(model):
        layers = list(filter(_is_encoder_attention, model.modules()))
        # A layer with another config belongs to one part of the model, such as its vision encoder.
        layers = layers if all(each.config is model.config for each in layers) else []
    if not layers:
        raise PatternError(
            f"{type(model).__name__} has no numbered, causal self-attention layer that uses "
            "transformers' attention interface, and is not an encoder of such layers, so a pattern "
            "would change nothing."
        )
    return layers


def layer_numbers(layers: Sequence[nn.Module]) -> list[int]:
    """Many encoders do not number their layers, which are then counted in order."""
    numbers: list[Any] = [getattr(layer, "layer_idx", None) for layer in layers]
    return numbers if None not in numbers else list(range(len(layers)))


def parents_of(model: Any, layers: Sequence[nn.Module]) -> dict[nn.Module, list[nn.Module]]:
    """Each module that contains any of `layers`, with the ones that it contains."""
    wanted = set(layers)
    inside = {
        module: [each for each in module.modules() if each in wanted]
        for module in model.modules()
        if module not in wanted
    }
    return {module: found for module, found in inside.items() if found}


def check_layers(
    model: Any, parents: dict[nn.Module, list[nn.Module]], stack: Stack | None
) -> None:
    """Checks that every attention layer can use a pattern, and warns of unused layers of the stack."""
    name, config = type(model).__name__, model.config.get_text_config(decoder=True)
    types = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    layers: list[Any] = parents[model]
    numbers = layer_numbers(layers)
    count = max(numbers) + 1
    kind = "causal self-attention" if is_causal_attention(layers[0]) else "self-attention"
    for blocks in (parent for parent in parents if isinstance(parent, nn.ModuleList)):
        count = max(count, len(blocks))
        for number, block in enumerate(blocks):
            needs_no_pattern = (
                (number < len(types) and types[number] in _RECURRENT | _FEED_FORWARD)
                or number in getattr(config, "cross_attention_layers", ())
                or next(block.parameters(), None) is None
            )
            if not (block in parents or block in layers or needs_no_pattern):
                raise PatternError(
                    f"Layer {number} of {name} has no {kind} that uses transformers' "
                    "attention interface, so only some layers would take the pattern."
                )
    if stack is None:
        return
    # ALBERT runs one layer many times.
    is_reused = not is_causal_attention(layers[0]) and len(layers) < getattr(
        config, "num_hidden_layers", 0
    )
    if len(stack.layers) > 1 and (
        is_reused or min(numbers) < 0 or len(set(numbers)) < len(numbers)
    ):
        raise PatternError(
            f"The attention layers of {name} have no distinct numbers, so they cannot follow a "
            "stack of several layers. Give one pattern, or a stack of one layer."
        )
    if len(stack.layers) > count:
        warnings.warn(
            f"The stack has {len(stack.layers)} layers, but {name} only {count}, so the stack's "
            "later layers are not used.",
            stacklevel=4,
        )
    recurrent = [at for at, kind in enumerate(types) if kind in _RECURRENT or "hybrid" in kind]
    if recurrent:
        warnings.warn(
            f"Layers {recurrent} of {name} mix tokens by recurrence, convolution or linear "
            "attention. The pattern limits only softmax attention, so tokens reach further than "
            "it says, and a stack's pattern for a layer without softmax attention is not used.",
            stacklevel=4,
        )


@dataclass
class _Switched:
    config: Any
    original: str | None
    patches: int = 0


# The key is the config's id. Several patches, even of different models, can share one config.
_switched: dict[int, _Switched] = {}


def _configs_of(modules: Any) -> dict[int, Any]:
    found = (getattr(module, "config", None) for module in modules)
    return {id(config): config for config in found if hasattr(config, "_attn_implementation")}


def _with_sub_configs(configs: Any) -> list[Any]:
    found = list(configs)
    for config in found:
        found += filter(None, (getattr(config, name, None) for name in config.sub_configs))
    return found


def _assign(config: Any, implementation: str | None) -> None:
    # The setter without "_internal" would overwrite the sub-configs too.
    config._attn_implementation_internal = implementation


def switch_configs(model: Any, parents: dict[nn.Module, list[nn.Module]]) -> list[Any]:
    """Sends the layers' attention to bsviz, and returns the configs for `restore_configs`.

    Other parts, such as a vision encoder, keep their implementation. A failure changes nothing.
    """
    layers, kept = parents[model], {}
    everything = _with_sub_configs(_configs_of(model.modules()).values())
    before = {id(config): config._attn_implementation for config in everything}
    try:
        model.set_attn_implementation(IMPLEMENTATION)
        for layer, number in zip(layers, layer_numbers(layers), strict=True):
            if getattr(layer, "config", model.config)._attn_implementation != IMPLEMENTATION:
                raise PatternError(
                    f"{type(layer).__name__} in layer {number} of {type(model).__name__} "
                    "cannot be switched through transformers' attention interface."
                )
        kept = _configs_of([*parents, *layers])
    finally:
        for config in everything:
            if id(config) not in kept:
                _assign(config, before[id(config)])
    for key, config in kept.items():
        _switched.setdefault(key, _Switched(config, before[key])).patches += 1
    return list(kept.values())


def restore_configs(configs: Sequence[Any]) -> None:
    """A config gets its own implementation back when its last patch is removed."""
    for config in configs:
        entry = _switched[id(config)]
        entry.patches -= 1
        if not entry.patches:
            _assign(config, _switched.pop(id(config)).original)
