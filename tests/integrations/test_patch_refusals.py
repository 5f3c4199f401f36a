"""Masks and cache operations that would silently move a pattern's positions."""

import pytest
import torch
import transformers

import bsviz
from decoders import LOCAL, SINKS, STRIPES, tiny
from patched import assert_close

TOKENS = torch.arange(48).view(2, 24) % 23 + 1
INDEX = torch.arange(24)
CAUSAL = INDEX[:, None] >= INDEX
LEFT_PADDED = (torch.tensor([[0], [5]]) <= INDEX).long()
AMBIGUOUS_MASKS = {
    "padding that attends itself": CAUSAL & (INDEX >= 5) | torch.eye(24, dtype=torch.bool),
    "padding in the middle": CAUSAL & ((INDEX < 6) | (INDEX > 8)),
    "documents": CAUSAL & (INDEX[:, None] // 12 == INDEX // 12),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", AMBIGUOUS_MASKS)
def test_a_4d_mask_that_leaves_the_positions_unclear_is_refused(name):
    model, mask = tiny("llama")[0], AMBIGUOUS_MASKS[name].expand(2, 1, 24, 24)
    with bsviz.patch_model(model, SINKS), pytest.raises(bsviz.PatternError, match="cannot count"):
        model(TOKENS, attention_mask=mask)
    stock = model(TOKENS, attention_mask=mask).logits
    with bsviz.patch_model(model):
        assert_close(model(TOKENS, attention_mask=mask).logits, stock)


def test_a_4d_mask_cannot_describe_the_keys_that_a_sliding_cache_dropped():
    model = tiny("mistral", sliding_window=9)[0]
    cache = transformers.DynamicCache(config=model.config)
    with bsviz.patch_model(model, STRIPES):
        model(TOKENS[:, :20], attention_mask=LEFT_PADDED[:, :20], cache=cache)
        with pytest.raises(bsviz.PatternError, match="Give a 2-D attention_mask"):
            model(TOKENS[:, 20:21], attention_mask=torch.ones(2, 1, 1, 9).bool(), cache=cache)


def test_repeated_position_ids_are_not_packing():
    model, ids = tiny("llama")[0], (INDEX // 2).expand(2, -1)
    mask = torch.from_numpy(LOCAL.token_mask())[:24, :24].expand(2, 1, 24, 24)
    stock = model(TOKENS, position_ids=ids, attention_mask=mask).logits
    with bsviz.patch_model(model, LOCAL):
        assert_close(model(TOKENS, position_ids=ids).logits, stock)


def test_an_evicting_cache_refuses_new_padding_and_then_says_that_it_is_spoilt():
    model = tiny("llama")[0]
    with bsviz.patch_model(model, SINKS) as patch:
        cache = patch.evicting_cache()
        model(TOKENS[:, :20], attention_mask=LEFT_PADDED[:, :20], cache=cache)
        with pytest.raises(bsviz.PatternError, match="changes which cached tokens are padding"):
            model(TOKENS[:, 20:21], cache=cache)
        with pytest.raises(bsviz.PatternError, match="failed after it had stored some keys"):
            model(TOKENS[:, 20:21], attention_mask=LEFT_PADDED[:, :21], cache=cache)


@pytest.mark.parametrize("samples", [[1, 0], [1]])
def test_crop_follows_the_samples_that_were_selected(samples):
    model = tiny("llama")[0]
    with bsviz.patch_model(model, SINKS) as patch:
        cache = patch.evicting_cache()
        cache.activate_past_recording()
        model(TOKENS, attention_mask=LEFT_PADDED, cache=cache)
        cache.batch_select_indices(torch.tensor(samples))
        with pytest.raises(bsviz.PatternError, match="negative number of tokens, not 20"):
            cache.crop(20)
        cache.crop(-2)
        tokens, mask = TOKENS[samples, :23], LEFT_PADDED[samples, :23]
        found = model(tokens[:, 22:], attention_mask=mask, cache=cache).logits
        assert_close(found[:, -1], model(tokens, attention_mask=mask).logits[:, -1])
