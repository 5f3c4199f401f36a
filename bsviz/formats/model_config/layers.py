"""Finds each layer's attention and sizes in a config. What it cannot account for, it refuses."""

import re
from typing import Any

from bsviz.errors import PatternError
from bsviz.formats.model_config import families
from bsviz.formats.model_config.config import Config, Settings, whole_number
from bsviz.pattern.messages import shown
from bsviz.pattern.model import Model
from bsviz.pattern.presets.model_plan import (
    DENSE,
    LayerPlan,
    ModelPlan,
    Rules,
    chunks,
    window,
    window_each_way,
)

_KINDS = {
    "full_attention": "attention",
    "sliding_attention": "attention",
    "chunked_attention": "attention",
    "hybrid": "hybrid",
    "hybrid_sliding": "hybrid",
    "indexed_attention": "selected",
    "linear_attention": "linear",
    "conv": "linear",
    "moe": "feed-forward",
    "mlp": "feed-forward",
}
_SLIDING = ("sliding_attention", "hybrid_sliding")
# A key of this form changes which keys are attended or kept, so it must not go unread.
_AFFECTS_ATTENTION = re.compile(
    r"window|sparse_attention|^index(er)?_|loop|kv_source|cross_attention|bidirectional|"
    r"compress_ra|mixer_types|per_layer_config"
)
_READ_KEYS = re.compile(
    r"(use_|prefix_dense_)?sliding_window(_pattern|_size)?|max_window_layers|attention_window(_size)?|"
    r"index_(n_heads|head_dim|topk|block_size|topk_blocks|local_blocks)|"
    r"indexer_(types|budget|compress_ratio|n_heads|kv_heads|head_dim)"
)
_SELECTION_KEYS = r"^index(er)?_|moba|^nsa_|sparse_attention|sparse_config"
# These change attention or the cache in the families that have them, and in no other.
_FAMILY_KEYS = r"attention_window|chunk_attention|multi_query|query_groups|kv_shared"


def plan_of(config: Config, seq_len: int | None) -> ModelPlan:
    _refuse_unread_keys(config)
    types = _layer_types(config)
    _refuse_unused_keys(config, types)
    if all(_KINDS[each] in ("linear", "feed-forward") for each in types):
        raise PatternError(
            f"this {config.family} model has only linear attention or state-space layers, which "
            "have no pattern and no KV cache."
        )
    fields = [_fields(config, at, layer_type) for at, layer_type in enumerate(types)]
    layers = Model.from_dict({"layers": fields}).layers
    plans = tuple(
        LayerPlan(layer, (_rules(config, settings, layer_type) if layer.has_pattern else (),))
        for layer, layer_type, settings in zip(layers, types, config.layers, strict=True)
    )
    notes = (*config.notes, *_notes(config, types))
    plan = ModelPlan(config.name, config.max_seq_len, plans, config.causal, notes=notes)
    return families.with_own_patterns(plan, config, seq_len)


def _refuse_unread_keys(config: Config) -> None:
    for key in sorted(config.keys - families.READ_KEYS.get(config.family, set())):
        value = config.settings.get(key)
        if value and _AFFECTS_ATTENTION.search(key) and not _READ_KEYS.fullmatch(key):
            raise PatternError(
                f"{shown(key)} is {shown(value)}. It changes the model's attention in a way that "
                "bsviz cannot count."
            )


def _refuse_unused_keys(config: Config, types: list[str]) -> None:
    """A key that neither the model's class nor its layer types account for suggests other attention."""
    unused = [_FAMILY_KEYS, *(["kv_lora_rank"] if config.is_in_transformers else [])]
    if "indexed_attention" not in types:
        unused.append(_SELECTION_KEYS)
    if "chunked_attention" not in types:
        unused.append("attention_chunk")
    for key in sorted(config.undeclared_keys):
        value = config.settings.get(key)
        # Zamba2 states its number of key heads a second time under this name.
        if key == "num_query_groups" and value == config.settings.get("num_key_value_heads"):
            continue
        if value and re.search("|".join(unused), key):
            reader = f"{config.family} in transformers" if config.is_in_transformers else "bsviz"
            raise PatternError(
                f"{shown(key)} is {shown(value)}, but {reader} does not use it with these layers, so "
                "the model's attention is unknown. Remove the key if the model does not use it either."
            )


def _layer_types(config: Config) -> list[str]:
    from transformers.configuration_utils import remap_legacy_layer_types

    settings, count = config.settings, len(config.layers)
    if types := settings.by_layer("layer_types", count):
        types = remap_legacy_layer_types(list(map(str, types)))
        if unknown := [each for each in types if each not in _KINDS]:
            raise PatternError(
                f"layer {types.index(unknown[0])} is of the type {shown(unknown[0])}, which bsviz "
                f"cannot count. It reads {', '.join(_KINDS)}."
            )
        return families.with_own_window(list(types), config)
    if settings.get("sparse_config"):
        return ["indexed_attention"] * count
    if config.is_in_transformers and not families.is_known_without_layer_types(config):
        raise PatternError(
            f"bsviz does not know the attention of {config.family}, and the config has no "
            "layer_types to describe it."
        )
    return _implied_layer_types(config)


def _implied_layer_types(config: Config) -> list[str]:
    """The layers of a family whose class has no `layer_types`."""
    settings, count = config.settings, len(config.layers)
    if config.family == "gpt_neo":
        is_local = (each == "local" for each in settings.get("attention_layers"))
        return ["sliding_attention" if local else "full_attention" for local in is_local]
    has_window = "sliding_window" in config.keys and settings.get("sliding_window")
    return ["sliding_attention" if has_window else "full_attention"] * count


def _rules(config: Config, settings: Settings, layer_type: str) -> Rules:
    if layer_type == "chunked_attention":
        return chunks(settings.number("attention_chunk_size"))
    if layer_type not in _SLIDING:
        return DENSE
    size = settings.number("window_size" if config.family == "gpt_neo" else "sliding_window")
    return window(size) if config.causal else window_each_way(size)


def _fields(config: Config, at: int, layer_type: str) -> dict[str, Any]:
    """The fields of a `Layer`."""
    settings, count, kind = config.layers[at], len(config.layers), _KINDS[layer_type]

    def size(name: str, default: int | None = None) -> int:
        has_own = layer_type in _SLIDING and settings.get(f"swa_{name}")
        return settings.number(f"swa_{name}" if has_own else name, default)

    heads = size("num_attention_heads")
    if listed := settings.by_layer("num_attention_heads_per_layer", count):
        heads = whole_number("num_attention_heads_per_layer", listed[at])
    modes = settings.by_layer("kv_sharing_modes", count)
    fields: dict[str, Any] = {
        "kind": kind,
        "heads": heads,
        "kv_heads": families.kv_heads(
            config, layer_type, heads, size("num_key_value_heads", heads)
        ),
        "shares_cache": modes is not None and modes[at] == "reuse",
    }
    if heads % fields["kv_heads"]:
        raise PatternError(
            f"{fields['kv_heads']} key heads do not divide the {heads} query heads. Most files give "
            "them as num_key_value_heads and num_attention_heads."
        )
    if settings.get("kv_lora_rank"):
        rope = settings.number("qk_rope_head_dim", least=0)
        fields["head_size"] = size("qk_nope_head_dim") + rope
        fields["latent_size"] = size("kv_lora_rank") + rope
        fields["latent_value_size"] = size("kv_lora_rank")
    elif settings.get("head_dim"):
        fields["head_size"] = size("head_dim")
    else:
        fields["head_size"] = size("hidden_size") // size("num_attention_heads")
    if (value_size := size("v_head_dim", fields["head_size"])) != fields["head_size"]:
        fields["value_size"] = value_size
    if kind == "selected":
        fields["selection"] = _selection(settings, at, count, fields)
    if layer_type == "linear_attention" and settings.get("linear_num_value_heads"):
        state = size("linear_key_head_dim") * size("linear_value_head_dim")
        fields["state_size"] = size("linear_num_value_heads") * state
    return fields


def _selection(settings: Settings, at: int, count: int, sizes: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Selection`."""
    if settings.get("sparse_config"):
        return families.minicpm_selection(settings, sizes)
    if settings.get("indexer_budget"):
        # Whole groups of tokens are chosen, and the query's own unfinished group is added.
        stride = settings.number("indexer_compress_ratio")
        return {
            "keys": settings.number("indexer_budget") + stride - 1,
            "index_heads": settings.number("indexer_n_heads"),
            "index_head_size": settings.number("indexer_head_dim"),
            "index_stride": stride,
        }
    if settings.get("index_topk_blocks"):
        keys = settings.number("index_topk_blocks") * settings.number("index_block_size")
    else:
        keys = settings.number("index_topk")
    indexers = settings.by_layer("indexer_types", count)
    if indexers and indexers[at] == "shared":
        return {"keys": keys}
    heads, head_size = settings.number("index_n_heads"), settings.number("index_head_dim")
    return {"keys": keys, "index_heads": heads, "index_head_size": head_size}


def _notes(config: Config, types: list[str]) -> list[str]:
    notes = []
    if "conv" in types:
        notes.append("Its convolution layers keep no keys, and are listed as linear attention.")
    if not config.is_in_transformers and not config.settings.get("num_key_value_heads"):
        notes.append(
            "There is no num_key_value_heads, so each query head is given its own key head."
        )
    is_unused = config.settings.get("sliding_window") and "sliding_window" in config.undeclared_keys
    if is_unused and not set(types) & set(_SLIDING):
        cause = f"{config.family} in transformers ignores it"
        cause = cause if config.is_in_transformers else "layer_types lists no sliding layer"
        notes.append(f"sliding_window is ignored, as {cause}.")
    if families.ignores_layer_types(config) and types != _implied_layer_types(config):
        notes.append(
            "These layers follow the file's layer_types. transformers ignores layer_types when it "
            f"builds the mask of a {config.family} model, so its mask differs from these patterns."
        )
    return notes
