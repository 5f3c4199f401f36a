"""Configs, against tiny models with random weights. A pair is allowed where its weight is not 0."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import bsviz
import decoders
from bsviz.analysis.cost.model_cost import model_cost
from bsviz.formats import links, read
from bsviz.formats.reading import Request
from bsviz.pattern import MODEL_PRESETS

TOKENS = 24
SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 16, "num_attention_heads": 4}
SMALL |= {"num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 16}
WINDOWED = GROUPED | {"sliding_window": 5}
QWEN = WINDOWED | {"use_sliding_window": True, "max_window_layers": 3}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
LLAMA4 = GROUPED | EXPERTS | {"attention_chunk_size": 7, "intermediate_size_mlp": 16}
PHI3_SMALL = SMALL | {"model_type": "phi3small", "num_key_value_heads": 2}
PHI3_SMALL |= {"blocksparse_block_size": 2, "blocksparse_num_local_blocks": 3}
PHI3_SMALL |= {"blocksparse_vert_stride": 4, "dense_attention_every_n_layers": 2}
MINICPM = GROUPED | {"model_type": "minicpm", "sparse_config": {"topk": 64, "block_size": 64}}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(
        socket.socket, "connect", lambda *_: pytest.fail("A connection was opened.")
    )


def opened(config, seq_len=TOKENS, **overrides):
    return read(
        json.dumps(config).encode(), "config.json", Request({"seq_len": seq_len} | overrides)
    )


def masks(stack, layer):
    return np.array(
        [each.token_mask() for each in stack.heads(layer, stack.model.layers[layer].heads)]
    )


def run(family, fields, tokens=TOKENS):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **fields)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        return model(torch.randint(3, 50, (1, tokens)), output_attentions=True)


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("gpt_oss", WINDOWED | EXPERTS),
        ("gemma2", WINDOWED),
        ("gemma3_text", WINDOWED | {"num_hidden_layers": 7}),
        ("gemma3_text", WINDOWED | {"sliding_window_pattern": 3}),
        ("gemma3_text", WINDOWED | {"sliding_window": 6, "use_bidirectional_attention": True}),
        ("llama4_text", LLAMA4),
        ("llama4_text", LLAMA4 | {"no_rope_layers": [0, 1, 1, 0]}),
        ("llama", WINDOWED),
        ("mistral", WINDOWED),
        ("mistral", WINDOWED | {"sliding_window": None}),
        ("qwen2", QWEN),
        ("qwen3", QWEN),
        ("qwen3", QWEN | {"use_sliding_window": False}),
        ("olmo3", WINDOWED | {"layer_types": ["full_attention", "sliding_attention"] * 2}),
        ("modernbert", SMALL | {"local_attention": 6, "global_attn_every_n_layers": 3}),
        ("bert", SMALL),
        ("big_bird", SMALL | {"attention_type": "original_full"}),
    ],
)
def test_the_masks_are_those_of_transformers(family, fields):
    stack, weights = opened(fields | {"model_type": family}).stack, run(family, fields).attentions
    assert len(stack.layers) == len(weights)
    for layer, found in enumerate(weights):
        assert np.array_equal(masks(stack, layer), found[0] > 0)


@pytest.mark.parametrize("widths", [4, [4, 8, 12, 4]])
def test_longformer_s_window_is_a_total_width(widths):
    fields = SMALL | {"attention_window": widths}
    reading = opened(fields | {"model_type": "longformer"})
    assert "global tokens" in reading.notes[0]
    for layer, band in enumerate(run("longformer", fields).attentions):
        queries, places = np.nonzero(band[0, 0].numpy())
        pairs = np.stack([queries, queries + places - band.shape[-1] // 2], axis=1)
        assert np.array_equal(np.argwhere(masks(reading.stack, layer)[0]), pairs)


def test_big_bird_matches_apart_from_its_random_blocks():
    fields = SMALL | {"block_size": 2, "num_random_blocks": 2}
    pattern = opened(fields | {"model_type": "big_bird"}, 32).stack.layers[1][0]
    fixed = pattern.replace(rules=pattern.rules[:2])
    assert np.array_equal(fixed.token_mask(), run("big_bird", fields, 32).attentions[1][0, 0] > 0)
    assert (pattern.block_mask() & ~fixed.block_mask()).sum(axis=1).tolist() == [0, *[2] * 14, 0]
    short, longer = (opened(fields | {"model_type": "big_bird"}, n).stack for n in (18, 19))
    assert (masks(short, 0).all(), masks(longer, 0).all()) == (True, False)


@pytest.mark.parametrize(
    ("changes", "step"),
    [({}, 1), ({"blocksparse_homo_head_pattern": True}, 0), ({"blocksparse_vert_stride": 9}, 2)],
)
def test_phi_3_small_s_heads_take_turns(changes, step):
    config = PHI3_SMALL | changes
    stack, (head, query, key) = opened(config).stack, np.indices((4, TOKENS, TOKENS))
    stripes = (key // 2 + head * step + 1) % config["blocksparse_vert_stride"] == 0
    assert np.array_equal(masks(stack, 2), (key <= query) & ((query // 2 - key // 2 < 3) | stripes))
    assert np.array_equal(masks(stack, 3), key <= query)
    with pytest.raises(bsviz.PatternError, match="its own blocks of 2 tokens"):
        opened(config, block_size=4)
    assert bsviz.Stack.from_dict(stack.to_dict(), block_size=4).model.name.endswith("(edited)")


@pytest.mark.parametrize("family", ["gemma4_text", "mimo_v2_flash", "deepseek_v32", "lfm2_moe"])
def test_the_cache_is_the_one_that_transformers_fills(family):
    model = decoders.tiny_of_any_family(family)
    stack = opened(json.loads(model.config.to_json_string(use_diff=False))).stack
    with torch.no_grad():
        cache = model(torch.randint(3, 50, (1, TOKENS)), use_cache=True).past_key_values
    held = []
    for layer in cache.layers:
        tensors = [getattr(layer, name, None) for name in ("keys", "values")]
        tensors += getattr(layer, "compressed_states", {}).values()
        held.append(sum(each.numel() for each in tensors if each is not None))
    assert [each.kv_cache_bytes for each in model_cost(stack, stack.model.layers, 1).layers] == held


GEMMA_3_27B = {"num_hidden_layers": 62, "num_attention_heads": 32, "num_key_value_heads": 16}
GEMMA_3_27B |= {"hidden_size": 5376, "head_dim": 128, "sliding_window": 1024}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gpt-oss-120b", {"model_type": "gpt_oss"}),
        ("gemma-3-27b", {"model_type": "gemma3", "text_config": GEMMA_3_27B}),
        ("llama-4-scout", {"model_type": "llama4"}),
        ("mistral-7b-v0.1", {"model_type": "mistral"}),
        ("qwen3-next-80b", {"model_type": "qwen3_next"}),
        ("deepseek-v3.2", {"model_type": "deepseek_v32"}),
        ("modernbert-base", {"model_type": "modernbert"}),
    ],
)
def test_a_gallery_model_is_what_its_config_gives(name, config):
    found, preset = opened(config).stack, bsviz.preset_stack(name, TOKENS)
    assert (found.layers, found.model.layers) == (preset.layers, preset.model.layers)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"model_type": "deepseek_v32"}, "2,048 keys chosen at run time, latent cache"),
        ({"model_type": "qwen3_next"}, "Linear attention"),
        (MINICPM, "6,144 keys chosen at run time"),
        (
            {"model_type": "minimax_m3_vl_text", "num_hidden_layers": 2}
            | {"sparse_attention_config": {"sparse_attention_freq": [1, 0]}},
            "2,048 keys chosen at run time",
        ),
    ],
)
def test_a_layer_with_no_fixed_pattern_is_named_and_never_dense(config, name):
    reading = opened(config)
    placeholder = reading.stack.layers[0][0]
    assert (placeholder.name, placeholder.token_mask().any()) == (name, False)
    assert "No fixed pattern describes" in reading.notes[-1]
    with pytest.raises(bsviz.PatternError, match="no fixed pattern"):
        reading.pattern(layer=0)


def test_an_unknown_model_is_read_from_its_layer_types_and_its_code_is_not_run(tmp_path):
    config = WINDOWED | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    config |= {"layer_types": ["sliding_attention", "attention", "mamba", "full_attention"]}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    (tmp_path / "own.py").write_text("raise SystemExit")
    with pytest.warns(UserWarning, match="only the file's own keys|No fixed pattern"):
        stack = bsviz.load_stack(tmp_path, seq_len=64)
    names = [heads[0].name for heads in stack.layers]
    assert names == ["Window of 5 tokens", "Dense", "Linear attention", "Dense"]


def test_spaces_around_the_name_are_dropped():
    config = WINDOWED | {"model_type": "mistral", "_name_or_path": " mine "}
    assert opened(config).stack.model.name == "mine"


OWN = WINDOWED | {"model_type": "own", "layer_types": ["sliding_attention"] * 4}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (GROUPED | {"model_type": "own"}, 'no model type "own", and bsviz never runs'),
        ({"model_type": "t5"}, "an encoder and a decoder"),
        ({"model_type": "mamba"}, "only linear attention or state-space"),
        ({"model_type": "vit"}, "no kind of language model"),
        ({"model_type": "detr", "backbone": "some/name"}, "an encoder and a decoder"),
        ({"model_type": "diffusion_gemma"}, "in which directions"),
        ({"model_type": "reformer"}, "reformer"),
        ({"model_type": "deepseek_v4"}, "compress"),
        ({"model_type": "doge"}, "keep_window_size"),
        ({"model_type": "gemma2", "num_hidden_layers": 10**9}, "the limit is 4,096"),
        ({"model_type": "gemma2", "num_hidden_layers": "two"}, "num_hidden_layers"),
        ({"model_type": "gemma2", "sliding_window": None}, "sliding_window is missing or null"),
        ({"model_type": "gemma2", "sliding_window": 0}, "sliding_window must be a whole number"),
        ({"model_type": "gemma2", "num_key_value_heads": 3}, "3 key heads do not divide"),
        ({"model_type": ["gemma2"]}, "model_type must be text"),
        (OWN | {"layer_types": ["full_attention"]}, "an entry for each of the 4 layers"),
        (OWN | {"layer_types": ["ring_attention"] * 4}, 'layer 0 is of the type "ring_attention"'),
        (OWN | {"num_attention_heads": None}, "num_attention_heads is missing"),
        ({"model_type": "Llama", "layer_types": ["full_attention"]}, 'no model type "Llama"'),
        ({"layer_types": ["full_attention"]}, "because the file has no model_type"),
    ],
)
def test_what_cannot_be_counted_is_refused_by_name(config, words):
    with pytest.raises(bsviz.PatternError, match=words):
        opened(config)


@pytest.mark.parametrize(
    ("family", "default"),
    [
        ("mistral", "sliding_window 4096"),
        ("llama4_text", "attention_chunk_size 8192"),
        ("modernbert", "local_attention 128"),
        ("deepseek_v32", "index_topk 2048"),
    ],
)
@pytest.mark.filterwarnings("ignore:No fixed pattern")
def test_a_default_that_makes_attention_sparse_is_stated(tmp_path, family, default):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    with pytest.warns(UserWarning, match=f"defaults are used: .*{default}"):
        bsviz.load_stack(tmp_path, seq_len=1024)


def test_key_heads_that_do_not_divide_are_refused_once_by_the_file_s_own_key(tmp_path):
    config = {"model_type": "llama", "num_attention_heads": 16, "num_key_value_heads": 5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(bsviz.PatternError, match=r"5 key heads .* num_key_value_heads") as raised:
        bsviz.load_stack(tmp_path)
    assert str(raised.value).count("divide") == 1


def test_the_length_the_defaults_and_edits_are_stated(tmp_path):
    with pytest.raises(bsviz.PatternError, match=r"holds no config\.json"):
        bsviz.load_stack(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gemma2", "num_hidden_layers": 2.0}')
    with pytest.warns(UserWarning, match="defaults are used: num_attention_heads 8, num_key_value"):
        stack, edited = bsviz.load_stack(tmp_path), bsviz.load_stack(tmp_path, causal=False)
    assert (stack.seq_len, stack.model.name) == (8192, "gemma2 config")
    assert edited.model.name == "gemma2 config (edited)"
    with (
        pytest.warns(UserWarning, match="defaults"),
        pytest.raises(bsviz.PatternError, match="8 query"),
    ):
        bsviz.load_stack(tmp_path, heads=4)


@pytest.mark.parametrize("name", MODEL_PRESETS)
def test_a_model_survives_its_file_and_its_link(name):
    stack = bsviz.preset_stack(name)
    assert read(stack.to_json().encode(), "s.json").stack == stack
    assert links.decode_stack(links.encode(stack)) == stack != bsviz.Stack(stack.layers)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda spec: spec["layers"].pop(), "48 layers, but the stack lists 47"),
        (lambda spec: spec["layers"].reverse(), "linear attention, so it cannot have rules"),
        (lambda spec: spec["model"]["layers"][1].update(head=1), r'layers\[1\].head .* "heads"'),
        (lambda spec: spec.update(model="Qwen"), "model: it must be an object"),
    ],
)
def test_a_faulty_model_in_a_stack_file_is_named(change, words):
    change(spec := bsviz.preset_stack("qwen3-next-80b", 64).to_dict())
    with pytest.raises(bsviz.PatternError, match=words):
        bsviz.Stack.from_dict(spec)


def test_a_saved_or_gallery_model_needs_no_transformers():
    code = (
        "import sys, bsviz.cli; bsviz.cli.main(['cost', 'gpt-oss-120b', '--seq-len', '9000']);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


UNKNOWN = SMALL | {"model_type": "novel", "layer_types": ["full_attention"] * 4}


@pytest.mark.parametrize(
    ("config", "key"),
    [
        *((UNKNOWN, key) for key in ("index_topk", "attention_window", "attention_chunk_size")),
        *((UNKNOWN, key) for key in ("multi_query", "num_query_groups", "num_kv_shared_layers")),
        *(({"model_type": "llama"}, key) for key in ("moba_topk", "kv_lora_rank")),
        ({"model_type": "qwen2"}, "dual_chunk_attention_config"),
        ({"model_type": "deepseek_v3"}, "index_topk"),
    ],
)
def test_a_key_that_nothing_reads_is_refused_and_not_shown_as_dense(config, key):
    with pytest.raises(bsviz.PatternError, match=f'"{key}" is 2'):
        opened(config | {key: 2})


def test_a_second_name_for_the_key_heads_is_accepted():
    stack = opened({"model_type": "zamba2", "num_query_groups": 32}).stack
    assert {layer.kv_heads for layer in stack.model.layers if layer.has_pattern} == {32}


@pytest.mark.parametrize("family", ["llama", "granite", "starcoder2", "phi3", "olmo3"])
@pytest.mark.parametrize("second", ["sliding_attention", "full_attention"])
def test_a_note_says_when_transformers_would_not_follow_layer_types(family, second):
    fields = WINDOWED | {"layer_types": ["sliding_attention", second] * 2}
    reading = opened(fields | {"model_type": family})
    assert masks(reading.stack, 1)[0, -1].sum() == (5 if second == "sliding_attention" else TOKENS)
    weights = run(family, fields).attentions
    agrees = all(np.array_equal(masks(reading.stack, at), weights[at][0] > 0) for at in range(4))
    assert ("ignores layer_types" in " ".join(reading.notes)) != agrees


def test_mistral_with_layer_types_is_ministral_and_follows_them():
    config = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"] * 2}
    assert not opened(config | {"model_type": "mistral"}).notes


def test_minimax_has_its_window_in_the_layers_that_it_calls_full():
    fields = WINDOWED | EXPERTS | {"layer_types": ["full_attention", "linear_attention"] * 2}
    stack = opened(fields | {"model_type": "minimax"}).stack
    assert np.array_equal(masks(stack, 0), run("minimax", fields).attentions[0][0] > 0)


def test_what_is_assumed_of_an_unknown_model_is_stated():
    notes = " ".join(opened(UNKNOWN | {"sliding_window": 4}).stack.model.notes)
    assert "no num_key_value_heads" in notes
    assert "sliding_window is ignored" in notes
