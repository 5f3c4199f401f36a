"""Tiny transformers decoders with random weights, for any installed family."""

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import bsviz
from specs import make, window

FAMILIES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
DENSE, LOCAL = (
    make(48, 16, rule, causal=True) for rule in ({"type": "dense"}, window(5, "tokens"))
)
_SINK = {"type": "global", "unit": "tokens", "positions": [0, 1], "direction": "columns"}
SINKS = make(48, 16, window(3, "tokens"), _SINK, causal=True)
STRIPES = make(48, 4, window(0), {"type": "columns", "stride": 3}, causal=True)
RANDOM = make(48, 4, window(0), {"type": "random", "per_row": 1}, causal=True)
BY_HEAD = bsviz.Stack([[SINKS, STRIPES], [RANDOM]])
_EXPERT_FIELDS = {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 1}
# Each has a limit of its own that is shorter than the inputs of `tiny`.
OWN_FIELDS = {
    "llama": {},
    "mistral": {"sliding_window": 9},
    "gemma2": {"sliding_window": 9, "head_dim": 16, "attn_logit_softcapping": 0.5},
    "gpt_oss": {"sliding_window": 9} | _EXPERT_FIELDS,
    "llama4_text": {
        "attention_chunk_size": 10,
        "no_rope_layers": [1, 0],
        "intermediate_size_mlp": 32,
    }
    | _EXPERT_FIELDS,
}
_MOST_PARAMETERS = 30_000_000
_LAYERS = 4
_SIZES = {
    name: size
    for size, names in {
        1: "n_group num_expert_group n_shared_experts topk_group mamba_n_groups n_groups "
        "first_k_dense_replace",
        2: "num_key_value_heads num_experts_per_token num_experts_per_tok moe_topk moe_k top_k_experts "
        "linear_num_key_heads swa_num_key_value_heads num_global_key_value_heads",
        4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth "
        "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads "
        "encoder_attention_heads linear_num_value_heads linear_num_heads index_n_heads "
        "num_experts num_local_experts n_routed_experts moe_num_experts",
        8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size "
        "mamba_n_heads mamba_num_heads hidden_size_per_layer_input",
        16: "head_dim v_head_dim qk_head_dim kv_channels kv_lora_rank q_lora_rank mamba_d_head "
        "mamba_head_dim linear_key_head_dim linear_value_head_dim mamba_chunk_size chunk_size "
        "linear_head_dim index_head_dim swa_head_dim global_head_dim",
        32: "intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim "
        "ffn_hidden_size expert_ffn_hidden_size decoder_ffn_dim encoder_ffn_dim d_ff d_inner dff "
        "shared_intermediate_size intermediate_size_mlp dense_intermediate_size "
        "moe_shared_expert_intermediate_size",
        64: "hidden_size n_embd d_model emb_dim embed_dim embedding_size lru_width",
        128: "vocab_size vocab_size_per_layer_input mamba_d_ssm",
    }.items()
    for name in names.split()
}
_HEADS = {"head_dim": 16}
_EXPERTS = {"num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1}
_MIXED = ["linear_attention", "full_attention"] * 2
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_INDEXER |= {"indexer_budget": 64, "indexer_compress_ratio": 4}
_ROPE = {"rope_type": "default", "rope_theta": 10_000.0}
# What the rules of `_small_fields` do not find.
_OWN_FIELDS = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [3, 3, 2]}}
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 10_000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 32},
    },
    "deepseek_v2": _EXPERTS,
    # Dory divides its scales by initializer_range. With the default, the noise that is added to them
    # makes the stock model's own float32 and float64 logits differ by 12%.
    "dory": {"n_input_layers": 1, "n_output_layers": 1, "initializer_range": 1.0},
    "dots1": _EXPERTS,
    "dots3_note_text": {
        "per_layer_config": {1: {"num_attention_heads": 2, "num_key_value_heads": 2}}
    },
    "gemma3n_text": {"num_kv_shared_layers": 2, "intermediate_size": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": _MIXED},
    "hunyuan_v1_dense": _HEADS,
    "hunyuan_v1_moe": _HEADS,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1, "index_layers": [1], "kv_source_layers": [0, 1, 2, 1]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "ministral": _HEADS,
    "qwen4_exp_text": _INDEXER,
    "reformer": {"axial_pos_embds_dim": [32, 32], "attn_layers": ["local"]},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}
_OWN_LIMITS = [
    "sliding_window",
    "attention_chunk_size",
    "index_topk",
    "indexer_budget",
    "keep_window_size",
]


def tiny(family="llama", device="cpu", **fields):
    """A model of two layers, and two rows of 48 tokens."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(family, **sizes | fields)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().to(device)
    return model, torch.randint(3, 50, (2, 48), device=device)


def tiny_eager(family, device="cpu", **fields):
    """Like `tiny`, with eager attention and the family's own window, chunks, cap or sinks."""
    fields = {"attn_implementation": "eager", "pad_token_id": 0, "eos_token_id": None} | fields
    return tiny(family, device, **OWN_FIELDS[family] | fields)


def _small_fields(default, limit):
    """The arguments that make a small config of the same class."""
    values = vars(default)
    fields = {name: _SIZES[name] for name in _SIZES if isinstance(values.get(name), int)}
    if "num_key_value_heads" in values:
        shared = values["num_key_value_heads"] not in (None, values.get("num_attention_heads"))
        fields["num_key_value_heads"] = 2 if shared else 4
    if "qk_rope_head_dim" in values and "head_dim" in fields:
        fields["head_dim"] = 8
    if "qk_rope_head_dim" in values and values.get("v_head_dim"):
        # The values keep a head size of their own if the real model has one.
        real_size = values["qk_rope_head_dim"] + values.get("qk_nope_head_dim", 0)
        fields["v_head_dim"] = 16 if values["v_head_dim"] == real_size else 8
    for name, value in values.items():
        if name in default.sub_configs and value is not None:
            fields[name] = type(value)(**_small_fields(value, limit))
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int):
            fields[name] = min(value, 2)
        elif name in ("layer_types", "mlp_layer_types", "layers_block_type") and value:
            fields[name] = (list(dict.fromkeys(value)) * _LAYERS)[:_LAYERS]
        elif name == "is_decoder":
            fields[name] = True
    fields |= _OWN_FIELDS.get(default.model_type, {})
    return fields | {name: limit for name in _OWN_LIMITS if limit and (values | fields).get(name)}


def tiny_of_any_family(family, limit=None):
    """An eager model of about four layers, whose biases, sinks and gates are all far from 0.

    `limit` replaces the size of the model's own window, chunks or selection of keys.
    """
    config_class = transformers.CONFIG_MAPPING[family]
    config = config_class(**_small_fields(config_class(), limit))

    def build():
        return transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", dtype=torch.float32
        )

    with torch.device("meta"):
        outline = build()
    count = sum(each.numel() for each in (*outline.parameters(), *outline.buffers()))
    if count > _MOST_PARAMETERS:
        raise MemoryError(f"{family} still has {count:,} parameters.")
    torch.manual_seed(0)
    model = build().eval()
    with torch.no_grad():
        for weights in model.parameters():
            if weights.ndim > 1:
                weights.normal_(std=0.15)
            elif weights.is_floating_point():
                weights.add_(0.3 * torch.randn_like(weights))
    return model
