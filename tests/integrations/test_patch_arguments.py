"""An argument, a mask or a mode is honoured or refused by name."""

import pytest
import torch
import transformers

import bsviz
from decoders import DENSE, LOCAL, tiny, tiny_of_any_family

CAUSAL = torch.ones(48, 48, dtype=torch.bool).tril()[None, None]
DISTANCES = (torch.arange(48) - torch.arange(48)[:, None]).float()
PACKED = torch.cat([torch.arange(20), torch.arange(28)])[None]


def additive(allowed, hidden=-torch.inf):
    return torch.zeros(allowed.shape).masked_fill(~allowed, hidden)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"attention_mask": additive(CAUSAL) + DISTANCES - 1}, "adds a bias"),
        ({"attention_mask": additive(CAUSAL) + DISTANCES}, "adds a bias"),
        ({"attention_mask": additive(CAUSAL).requires_grad_()}, "adds a bias"),
        ({"attention_mask": CAUSAL.float()}, "adds a bias"),
        ({"attention_mask": torch.ones_like(CAUSAL)}, "see later ones"),
        ({"attention_mask": torch.zeros(2, 1, 1, 48)}, "see later ones"),
        ({"attention_mask": CAUSAL[..., :40]}, r"must be \[batch, heads, 48, 48\]"),
        ({"is_causal": False}, "is_causal=False"),
        ({"block_indices": torch.zeros(2, 48, 1)}, "block_indices"),
        ({"indices": torch.zeros(2, 48, 48)}, "indices"),
        ({"cu_seq_lens_q": torch.tensor([0, 20, 48])}, "cu_seq_lens_q"),
        ({"not_invented_yet": 0}, "not_invented_yet"),
        ({"output_attentions": True}, "output_attentions"),
        ({"sliding_window": 47}, "sliding_window of 47"),
        ({"position_ids": PACKED}, "position_ids start again"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(keywords, message):
    model, tokens = tiny()
    with bsviz.patch_model(model, LOCAL), pytest.raises(bsviz.PatternError, match=message):
        model(tokens, **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"attention_mask": CAUSAL},
        {"attention_mask": additive(CAUSAL)},
        {"attention_mask": additive(CAUSAL, -10_000)},
        {"attention_mask": additive(CAUSAL, torch.finfo().min)},
        {"is_causal": True, "output_attentions": False, "block_indices": None},
        {"sliding_window": 48},
        {"attention_mask": CAUSAL.tril(-1)},
        {"attention_mask": CAUSAL & (torch.arange(48) < 30)},
        {"position_ids": PACKED},
        {"position_ids": PACKED, "use_cache": False},
        {"position_ids": torch.arange(100, 148)[None]},
        {"token_type_ids": torch.zeros(2, 48), "output_hidden_states": True, "return_dict": True},
        {"labels": torch.ones(2, 48, dtype=torch.long), "num_items_in_batch": 7},
    ],
)
def test_a_harmless_argument_gives_the_stock_logits(keywords):
    model, tokens = tiny()
    stock = model(tokens, **keywords).logits
    with bsviz.patch_model(model, DENSE):
        assert_close(model(tokens, **keywords).logits, stock)


@pytest.mark.parametrize("field", [{"is_causal": False}, {"output_attentions": True}])
def test_a_mode_in_the_config_is_refused_too(field):
    model, tokens = tiny(attn_implementation="eager", **field)
    with (
        bsviz.patch_model(model, DENSE),
        pytest.raises(bsviz.PatternError, match=next(iter(field))),
    ):
        model(tokens)


@pytest.mark.parametrize("use_cache", [True, False])
def test_packed_sequences_run_when_the_pattern_lists_them(use_cache):
    model, tokens = tiny()
    apart = torch.cat([model(part).logits for part in tokens.split([20, 28], 1)], 1)
    with bsviz.patch_model(model, DENSE.replace(documents=[20, 28])):
        assert_close(model(tokens, position_ids=PACKED, use_cache=use_cache).logits, apart)
    other_border = bsviz.patch_model(model, DENSE.replace(documents=[24, 24]))
    with other_border, pytest.raises(bsviz.PatternError, match="packed sequences"):
        model(tokens, position_ids=PACKED, use_cache=use_cache)


def test_positions_of_padding_are_no_new_sequence():
    model, tokens = tiny()
    is_real = torch.arange(48) < torch.tensor([[48], [30]])
    inputs = {"attention_mask": is_real, "position_ids": torch.arange(48) * is_real}
    stock = model(tokens, **inputs).logits[is_real]
    with bsviz.patch_model(model, DENSE):
        assert_close(model(tokens, **inputs).logits[is_real], stock)


@torch.no_grad()
def test_a_growing_cache_takes_several_tokens_at_once():
    model, tokens = tiny()
    cache = transformers.DynamicCache()
    with bsviz.patch_model(model, LOCAL):
        parts = [model(part, cache=cache).logits for part in tokens.split([20, 1, 27], 1)]
        assert_close(torch.cat(parts, 1), model(tokens).logits)


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_cross_attention_is_refused_when_it_runs(family):
    model, tokens = tiny(family, add_cross_attention=True)
    with (
        bsviz.patch_model(model, DENSE),
        pytest.raises(bsviz.PatternError, match="cross-attention"),
    ):
        model(tokens, encoder_hidden_states=torch.randn(2, 48, 64))


def test_a_stack_must_fit_the_models_layers():
    model, _ = tiny()
    with pytest.warns(UserWarning, match="3 layers, but LlamaForCausalLM only 2"):
        bsviz.patch_model(model, bsviz.Stack([[DENSE], [DENSE], [LOCAL]]))
    for family in ("zamba2", "hrm_text"):
        with pytest.raises(bsviz.PatternError, match="no distinct numbers"):
            bsviz.patch_model(tiny_of_any_family(family), bsviz.Stack([[DENSE], [LOCAL]]))


def test_a_hybrid_model_names_the_layers_that_the_pattern_cannot_limit():
    with pytest.warns(UserWarning, match=r"Layers \[0, 2\] of JambaForCausalLM") as caught:
        bsviz.patch_model(tiny_of_any_family("jamba"), LOCAL).remove()
    assert caught[-1].filename == __file__


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_autocast_is_as_accurate_as_in_the_stock_model(family, device):
    model, tokens = tiny(family, device)
    mask = torch.from_numpy(LOCAL.token_mask()).to(device)[None, None]

    def results(autocast, **keywords):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            output = model(tokens, labels=tokens, **keywords)
        gradients = torch.autograd.grad(output.loss, model.parameters())
        return output.logits, torch.cat([each.flatten() for each in gradients])

    exact, stock = (results(autocast, attention_mask=mask) for autocast in (False, True))
    with bsviz.patch_model(model, LOCAL):
        patched = results(True)
    for right, theirs, ours in zip(exact, stock, patched, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - right).norm() < 1.5 * (theirs - right).norm()
