import pytest
import torch

import bsviz
from decoders import DENSE, LOCAL, tiny
from specs import make, window

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_pattern_equals_the_stock_model_under_its_mask(family, device):
    model, tokens = tiny(family, device)
    mask = torch.from_numpy(LOCAL.token_mask()).to(device).expand(2, 1, 48, 48)
    stock, masked = model(tokens).logits, model(tokens, attention_mask=mask).logits
    assert not torch.allclose(stock, masked, atol=0.01)
    for pattern, expected in ((DENSE, stock), (LOCAL, masked)):
        with bsviz.patch_model(model, pattern, "triton" if device == "cuda" else "auto"):
            torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(
                model(tokens[:, :21]).logits, expected[:, :21], atol=1e-4, rtol=1e-4
            )
    assert torch.equal(model(tokens).logits, stock)


def test_a_stack_reaches_exactly_as_far_as_reach_says():
    model, tokens = tiny()
    stack = bsviz.Stack(
        [
            [make(48, 16, window(0, "tokens"), causal=True), LOCAL],
            [make(48, 16, window(0), causal=True)],
        ]
    )
    inputs = model.get_input_embeddings()(tokens[:1]).detach().requires_grad_()
    with bsviz.patch_model(model, stack):
        model(inputs_embeds=inputs).logits[0, 40].sum().backward()
    assert inputs.grad[0].abs().sum(1).nonzero().flatten().tolist() == list(range(27, 41))


def test_generation_with_a_cache_and_padding_on_the_right():
    model, tokens = tiny()
    with bsviz.patch_model(model, LOCAL):
        options = {"max_new_tokens": 8, "do_sample": False, "attention_mask": torch.ones(2, 20)}
        cached, plain = (
            model.generate(tokens[:, :20], use_cache=use, **options) for use in (True, False)
        )
        assert torch.equal(cached, plain)
        mask = torch.arange(48) < torch.tensor([[48], [30]])
        assert torch.equal(
            model(tokens, attention_mask=mask).logits[mask], model(tokens).logits[mask]
        )


def test_patches_nest():
    model, tokens = tiny()
    with bsviz.patch_model(model, LOCAL):
        before = model(tokens).logits
        bsviz.patch_model(model, DENSE).remove()
        assert torch.equal(model(tokens).logits, before)


@pytest.mark.parametrize(
    ("family", "fields", "call", "message"),
    [
        ("llama", {}, lambda m, t: m(t.repeat(1, 2)), "96 tokens, but the pattern only 48"),
        ("llama", {}, lambda m, t: m.generate(t, max_new_tokens=2), "49 tokens, but the pattern"),
        ("llama", {"attention_dropout": 0.1}, lambda m, t: m.train()(t), "no dropout"),
    ],
)
def test_what_the_kernel_would_get_wrong_is_refused(family, fields, call, message):
    model, tokens = tiny(family, **fields)
    with bsviz.patch_model(model, DENSE), pytest.raises(bsviz.PatternError, match=message):
        call(model, tokens)


def test_a_wrong_pattern_or_model_is_refused_at_once():
    with pytest.raises(bsviz.PatternError, match="not causal"):
        bsviz.patch_model(tiny()[0], DENSE.replace(causal=False))
    with pytest.raises(bsviz.PatternError, match="not Linear"):
        bsviz.patch_model(torch.nn.Linear(1, 1), DENSE)


@pytest.mark.gpu
def test_the_whole_experiment_runs_on_the_gpu_kernel(monkeypatch):
    from bsviz.quality import language

    model, tokens = tiny(device="cuda")
    monkeypatch.setattr(language, "prepare", lambda *_: (model, tokens[:1], ["word"] * 48))
    found = language.measure_quality(LOCAL, "tiny", "")
    assert (found.backend, found.mass_kept.shape) == ("triton", (2, 4))
    assert found.logit_difference < 1e-4
    assert language.head_inputs("tiny", "", 48, 1, 3)[0].shape == (48, 16)
