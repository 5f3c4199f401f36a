"""Decoding with any cache gives the logits of one pass over the whole text."""

import copy
from contextlib import nullcontext

import pytest
import torch
import transformers

import bsviz
from bsviz.analysis.cost.kv_cache import live_keys
from decoders import (
    BY_HEAD,
    LOCAL,
    OWN_FIELDS,
    RANDOM,
    SINKS,
    STRIPES,
    tiny,
    tiny_eager,
    tiny_of_any_family,
)
from patched import GREEDY, assert_close, masked_by, positions_of
from specs import make, window

INDEX = torch.arange(48)
STEPS = [7, 1, 1, 6, *[1] * 9, 13, 1, 1]
LENGTH = sum(STEPS)
PADDINGS = {
    "none": torch.ones(2, LENGTH, dtype=torch.bool),
    "left": torch.tensor([[0], [4]]) <= INDEX[:LENGTH],
    "right of the prompt": torch.stack([INDEX >= 0, (INDEX < 4) | (INDEX > 6)])[:, :LENGTH],
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def new_cache(kind, model, patch):
    if kind == "static":
        return transformers.StaticCache(model.config, max_cache_len=44)
    return (
        patch.evicting_cache()
        if kind == "evicting"
        else transformers.DynamicCache(config=model.config)
    )


def in_steps(model, cache, tokens, is_real):
    parts, end = [], 0
    for count in STEPS:
        start, end = end, end + count
        keywords = {"position_ids": positions_of(is_real)[:, start:end], "cache": cache}
        parts.append(model(tokens[:, start:end], is_real[:, :end], **keywords).logits)
    return torch.cat(parts, 1)[is_real]


@torch.no_grad()
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "source", "padding"),
    [
        *((family, None, "left") for family in ("llama", "gpt_oss", "llama4_text")),
        *((family, BY_HEAD, "left") for family in ("gpt_oss", "llama4_text")),
        *((family, SINKS, "none") for family in ("llama", "gemma2", "llama4_text")),
        ("mistral", LOCAL, "left"),
        ("llama4_text", make(48, 4, window(1), causal=True), "left"),
        ("mistral", None, "right of the prompt"),
        ("gemma2", SINKS, "right of the prompt"),
    ],
)
def test_every_cache_gives_the_logits_of_one_pass(family, source, padding, device):
    (model, tokens), is_real = tiny_eager(family, device), PADDINGS[padding].to(device)
    positions = positions_of(is_real)
    with nullcontext() if source is None else masked_by(model, source, positions.cpu()):
        expected = model(tokens[:, :LENGTH], is_real, position_ids=positions).logits[is_real]
    with bsviz.patch_model(model, source) as patch:
        for kind in ("dynamic", "static", "evicting"):
            assert_close(in_steps(model, new_cache(kind, model, patch), tokens, is_real), expected)


@pytest.mark.parametrize("family", OWN_FIELDS)
def test_batched_generate_gives_the_stock_logits(family):
    model, tokens = tiny_eager(family)
    inputs = {"attention_mask": PADDINGS["left"][:, :8], "max_new_tokens": 5} | GREEDY
    stock = model.generate(tokens[:, :8], **inputs).logits
    with bsviz.patch_model(model) as patch:
        for cache in ({}, {"cache_implementation": "static"}, {"cache": patch.evicting_cache()}):
            assert_close(model.generate(tokens[:, :8], **inputs, **cache).logits, stock)


@torch.no_grad()
@pytest.mark.parametrize("pattern", [SINKS, STRIPES, RANDOM])
def test_the_evicting_cache_holds_no_more_than_the_most_live_keys(pattern):
    model, tokens = tiny()
    bytes_per_token, sizes = 2 * 2 * 2 * 2 * 16 * 4, []
    with bsviz.patch_model(model, pattern) as patch:
        cache = patch.evicting_cache()
        for token in tokens.split(1, 1):
            model(token, cache=cache)
            sizes.append(cache.nbytes // bytes_per_token)
    assert sizes == torch.from_numpy(live_keys(pattern)).cummax(0).values.tolist()
    assert cache.get_seq_length() == 48


@torch.no_grad()
def test_a_window_with_sinks_decodes_in_place_after_a_long_prompt():
    model, tokens = tiny()
    with bsviz.patch_model(model, SINKS) as patch:
        cache, places = patch.evicting_cache(), set()
        model(tokens[:, :30], cache=cache)
        for token in tokens[:, 30:].split(1, 1):
            model(token, cache=cache)
            keys = cache.layers[0].keys
            places.add((keys.data_ptr(), keys.untyped_storage().nbytes()))
    assert [size for _, size in places] == [2 * 2 * 6 * 16 * 4]


@pytest.mark.filterwarnings("ignore:Layers .* mix tokens")
def test_an_evicting_cache_takes_padding_when_the_first_layer_is_recurrent():
    model, tokens = tiny("recurrent_gemma", num_hidden_layers=3, lru_width=64, eos_token_id=None)
    options = {"attention_mask": PADDINGS["left"][:, :20], "max_new_tokens": 5} | GREEDY
    with bsviz.patch_model(model, SINKS) as patch:
        found = model.generate(tokens[:, :20], cache=patch.evicting_cache(), **options).logits
        assert_close(found, model.generate(tokens[:, :20], **options).logits)


@pytest.mark.parametrize("search", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}])
def test_beam_search_and_speculative_decoding_take_an_evicting_cache(search):
    model, tokens = tiny_eager("llama")
    prompt, options = tokens[:1, :6].repeat(1, 3), {"max_new_tokens": 12, "do_sample": False}
    with bsviz.patch_model(model, SINKS) as patch:
        cache = patch.evicting_cache()
        found = model.generate(prompt, cache=cache, **options, **search)
        assert torch.equal(found, model.generate(prompt, **options, **search))
    assert cache.layers[0].keys.shape[2] <= 6


def test_gradients_pass_through_an_evicting_cache_and_a_copy_decodes_on_its_own():
    (model, tokens), is_real = tiny(), PADDINGS["none"]
    weights = model.model.layers[0].self_attn.k_proj.weight
    with bsviz.patch_model(model, SINKS) as patch:
        whole, cache = model(tokens[:, : LENGTH + 1]).logits, patch.evicting_cache()
        pair = whole[:, :LENGTH], in_steps(model, cache, tokens, is_real)
        assert_close(*(torch.autograd.grad(each.square().mean(), weights) for each in pair))
        cache.reset()
        with torch.inference_mode():
            in_steps(model, cache, tokens, is_real)
        with torch.no_grad():
            for each in (copy.deepcopy(cache), cache):
                assert_close(model(tokens[:, LENGTH, None], cache=each).logits, whole[:, LENGTH:])


@torch.no_grad()
def test_an_evicting_cache_refuses_a_use_that_needs_dropped_keys():
    model, tokens = tiny()
    with bsviz.patch_model(model, SINKS) as patch:
        cache = patch.evicting_cache()
        model(tokens[:, :20], cache=cache)
        with pytest.raises(bsviz.PatternError, match="from 20 tokens to 18"):
            cache.crop(-2)
        own_pairs = torch.eye(8, dtype=torch.bool)[None, None]
        with pytest.raises(bsviz.PatternError, match="2-D attention_mask"):
            model(tokens[:, :8], own_pairs, cache=patch.evicting_cache())
    with pytest.raises(bsviz.PatternError, match="only in a model that is patched"):
        model(tokens[:, 20:21], cache=cache)
    with (
        bsviz.patch_model(model, LOCAL),
        pytest.raises(bsviz.PatternError, match="another pattern"),
    ):
        model(tokens[:, 20:21], cache=cache)


@torch.no_grad()
def test_layers_that_share_keys_cannot_drop_them():
    model = tiny_of_any_family("gemma3n_text")
    with (
        bsviz.patch_model(model) as patch,
        pytest.raises(bsviz.PatternError, match="in another layer"),
    ):
        model(torch.ones(1, 4, dtype=torch.long), cache=patch.evicting_cache())


@torch.no_grad()
def test_a_4d_mask_finds_its_place_in_a_static_cache():
    model, tokens = tiny("mistral", sliding_window=None)
    with bsviz.patch_model(model, STRIPES) as patch:
        cache = new_cache("static", model, patch)
        mask = (INDEX[:44] <= 20).view(1, 1, 1, -1)
        model(tokens[:, :20], cache=cache)
        found = model(tokens[:, 20:21], mask, cache=copy.deepcopy(cache)).logits
        assert_close(found, model(tokens[:, :21]).logits[:, 20:])
        with pytest.raises(bsviz.PatternError, match="cannot tell padding from a window"):
            model(tokens[:, 20:21], mask.index_fill(3, INDEX[:2], False), cache=cache)


@pytest.mark.gpu
def test_decoding_on_a_gpu_replays_one_graph_for_all_layers():
    from bsviz.integrations.transformers import replay

    model, tokens = tiny(device="cuda", head_dim=32)
    known = len(replay._graphs._entries)
    with bsviz.patch_model(model, LOCAL):
        expected = model(tokens[:, :LENGTH]).logits.flatten(0, 1)
        for mode in (torch.inference_mode, torch.no_grad):
            with mode():
                cache, is_real = transformers.DynamicCache(), PADDINGS["none"].cuda()
                assert_close(in_steps(model, cache, tokens, is_real), expected)
    assert len(replay._graphs._entries) == known + 1
