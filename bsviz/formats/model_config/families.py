"""The model families whose attention `layer_types` and the usual keys do not describe."""

from dataclasses import replace
from typing import Any

from bsviz.errors import PatternError
from bsviz.formats.model_config.config import Config, Settings, whole_number
from bsviz.pattern import rules as r
from bsviz.pattern.messages import shown
from bsviz.pattern.presets.model_plan import LayerPlan, ModelPlan, window_each_way

READ_KEYS = {
    "gpt_neo": {"window_size"},
    "gemma3_text": {"use_bidirectional_attention"},
    "gemma4_text": {"use_bidirectional_attention"},
    "gemma4_unified_text": {"use_bidirectional_attention"},
}
"""Keys that change attention, and are understood in these families only."""
# Older families with ordinary attention. Those built like Llama are recognised by their keys.
_ORDINARY = (
    *("bert", "camembert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"),
    *("biogpt", "bloom", "codegen", "falcon", "opt", "persimmon", "xglm"),
    *("gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj"),
)
_OWN_PATTERNS = ("big_bird", "longformer")


def is_known_without_layer_types(config: Config) -> bool:
    """An unknown family must not be taken for dense only because its config does not say."""
    is_like_llama = {"num_key_value_heads", "rope_parameters"} <= config.keys
    # Moshi's config has a window that its mask in transformers does not.
    is_like_llama &= config.family != "moshi"
    return is_like_llama or config.family in (*_ORDINARY, *_OWN_PATTERNS)


def ignores_layer_types(config: Config) -> bool:
    """Whether the file states `layer_types` that the model's mask in transformers does not read."""
    is_undeclared = config.is_in_transformers and "layer_types" in config.undeclared_keys
    # transformers loads a Mistral config that has layer_types as Ministral, which reads them.
    return is_undeclared and config.family != "mistral" and is_known_without_layer_types(config)


def with_own_window(types: list[str], config: Config) -> list[str]:
    """MiniMax applies its `sliding_window` to the layers that it calls full."""
    if config.family != "minimax" or not config.settings.get("sliding_window"):
        return types
    return ["sliding_attention" if each == "full_attention" else each for each in types]


def kv_heads(config: Config, layer_type: str, heads: int, stated: int) -> int:
    """The key heads of a layer whose `num_key_value_heads` is `stated`."""
    settings = config.settings
    if config.family == "falcon":
        is_shared = settings.get("multi_query") and not settings.get("new_decoder_architecture")
        return 1 if is_shared else settings.number("num_kv_heads", heads)
    if config.family == "gpt_bigcode":
        return 1 if settings.get("multi_query") else heads
    if config.family == "mimo_v2_flash" and layer_type == "sliding_attention":
        return 2 * stated
    return stated


def minicpm_selection(settings: Settings, sizes: dict[str, Any]) -> dict[str, Any]:
    """Every query head scores the mean keys of overlapping groups of tokens."""
    if not isinstance(stated := settings.get("sparse_config"), dict) or "topk" not in stated:
        raise PatternError(f'sparse_config must be an object with "topk", not {shown(stated)}.')
    sparse = Settings(stated)
    chosen = sparse.number("topk") * sparse.number("block_size", 64)
    return {
        "keys": chosen + sparse.number("window_size", 2048, least=0),
        "dense_below": max(0, sparse.number("dense_len", 8192, least=-1)),
        "index_heads": sizes["heads"],
        "index_kv_heads": sizes["kv_heads"],
        "index_head_size": sizes["head_size"],
        "index_stride": sparse.number("kernel_stride", 16),
    }


def with_own_patterns(plan: ModelPlan, config: Config, seq_len: int | None) -> ModelPlan:
    """Replaces the dense patterns of a family that has its own."""
    settings = config.settings
    if settings.get("sparse_config"):
        return _noted(plan, "The budget is topk blocks plus the window, which is an upper bound.")
    match config.family:
        case "longformer":
            return _longformer(plan, settings)
        case "big_bird":
            return _big_bird(plan, settings, seq_len)
        case "phi3small":
            return _phi3_small(plan, settings)
    return plan


def _noted(plan: ModelPlan, note: str) -> ModelPlan:
    return replace(plan, notes=(*plan.notes, note))


def _longformer(plan: ModelPlan, settings: Settings) -> ModelPlan:
    widths = settings.get("attention_window")
    if isinstance(widths, list):
        settings.by_layer("attention_window", len(plan.layers))
    else:
        widths = [widths] * len(plan.layers)
    if odd := [width for width in widths if whole_number("attention_window", width) % 2]:
        raise PatternError(f"attention_window must be even, not {odd[0]}.")
    layers = tuple(
        LayerPlan(old.layer, (window_each_way(width // 2),))
        for old, width in zip(plan.layers, widths, strict=True)
    )
    note = "Longformer's global tokens are chosen with each input, so they are left out."
    return _noted(replace(plan, layers=layers), note)


def _big_bird(plan: ModelPlan, settings: Settings, seq_len: int | None) -> ModelPlan:
    attention_type = settings.get("attention_type")
    if attention_type == "original_full":
        return plan
    if attention_type != "block_sparse" or plan.causal:
        raise PatternError(
            'attention_type must be "original_full", or "block_sparse" in an encoder, not '
            f"{shown(attention_type)}."
        )
    size, drawn = settings.number("block_size"), settings.number("num_random_blocks", least=0)
    longest_dense = (5 + 2 * drawn) * size
    short = f"Up to {longest_dense:,} tokens, transformers runs BigBird with dense attention."
    if seq_len is not None and seq_len <= longest_dense:
        return _noted(
            plan, f"{short} This stack is dense, so open the config again for more tokens."
        )
    fixed = r.Window(radius=1), r.Global(positions=(0, -1))
    layers = tuple(
        LayerPlan(
            old.layer, ((*fixed, r.Random(per_row=drawn, seed=at)),), "Window, global, random"
        )
        for at, old in enumerate(plan.layers)
    )
    note = (
        "The random blocks are bsviz's own draw, one for each layer. transformers draws them for "
        "each head in training, and uses block 0 in their place otherwise."
    )
    return _noted(replace(plan, layers=layers, block_size=size), f"{note} {short}")


def _phi3_small(plan: ModelPlan, settings: Settings) -> ModelPlan:
    size, stride = (settings.number(f"blocksparse_{key}") for key in ("block_size", "vert_stride"))
    near = r.Window(radius=settings.number("blocksparse_num_local_blocks") - 1)
    every = settings.number("dense_attention_every_n_layers", 0, least=0)
    heads = plan.layers[0].layer.heads
    step = 0 if settings.get("blocksparse_homo_head_pattern") else max(1, stride // heads)
    offsets = dict.fromkeys((-1 - head * step) % stride for head in range(heads))
    rules = tuple((near, r.Columns(stride=stride, offset=offset)) for offset in offsets)
    layers = tuple(
        old
        if every and (at + 1) % every == 0
        else LayerPlan(old.layer, rules, "Window and stripes")
        for at, old in enumerate(plan.layers)
    )
    return replace(plan, layers=layers, block_size=size)
