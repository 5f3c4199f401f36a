"""With no pattern or a dense one, each decoder family gives its stock logits or is refused.

BSVIZ_ALL_FAMILIES=1 runs every installed family instead of a sample; pytest's -s shows the counts.
"""

import os
from collections import defaultdict
from contextlib import suppress

import pytest
import torch

import bsviz
from decoders import DENSE, FAMILIES, LOCAL, tiny_of_any_family

pytestmark = pytest.mark.filterwarnings("ignore:Layers .* mix tokens")

MATCHED = [
    *("llama", "gpt2", "opt", "falcon", "gpt_neox", "phi3", "mistral", "mixtral", "qwen2", "qwen3"),
    *("gemma3", "gemma4_text", "llama4_text", "bart", "bert", "mllama", "got_ocr2", "jamba"),
    *("qwen3_next", "zamba2", "hrm_text", "glm_moe_dsa", "qwen4_text", "kolibri1_1", "stablelm"),
    *("fuyu", "gpt_bigcode", "nemotron", "persimmon", "gemma2", "gpt_oss", "deepseek_v3"),
]
REFUSED = {
    "mamba": "no numbered, causal self-attention",
    "falcon_mamba": "no numbered, causal self-attention",
    "git": "no numbered, causal self-attention",
    "bloom": "no numbered, causal self-attention",
    "xglm": "cannot be switched",
    "doge": "attention_mask adds a bias",
    "inkling_text": "adds a bias",
    "deepseek_v4": "which tokens they are",
}
RUN_ALL = bool(os.environ.get("BSVIZ_ALL_FAMILIES"))
TOKENS = torch.randint(3, 50, (2, 48), generator=torch.Generator().manual_seed(0))
IS_REAL = torch.arange(48) < torch.tensor([[48], [30]])


def plain(model):
    return model(TOKENS).logits


def padded(model):
    options = {"attention_mask": IS_REAL.long(), "labels": TOKENS, "output_hidden_states": True}
    return model(TOKENS, **options).logits[IS_REAL]


def generated(model, **options):
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    # RecurrentGemma carries on what eager attention gives to padding, which has no meaning.
    is_real = IS_REAL.flip(1)[:, 12:24] | (model.config.model_type == "recurrent_gemma")
    options |= {"attention_mask": is_real.long(), "max_new_tokens": 2}
    return torch.stack(model.generate(TOKENS[:, :12], **options).logits)


def with_static_cache(model):
    return generated(model, cache_implementation="static")


@torch.enable_grad()
def gradients(model):
    loss = plain(model).sin().sum()
    weights = [each for each in model.parameters() if each.requires_grad]
    found = torch.autograd.grad(loss, weights, materialize_grads=True)
    return torch.cat([each.flatten() for each in found])


def distance(found, stock):
    return float((found - stock).abs().max() / stock.abs().max())


@torch.no_grad()
def outcome(family, limit=None):
    """Returns "matched", "not built" or the refusal's message, and fails on anything else."""
    try:
        model = tiny_of_any_family(family, limit)
        stock = plain(model)
    except Exception:
        return "not built"
    try:
        with bsviz.patch_model(model, DENSE):
            assert distance(plain(model), stock) < 1e-3, family
    except bsviz.PatternError as error:
        assert torch.equal(plain(model), stock), family
        with suppress(bsviz.PatternError), bsviz.patch_model(model):
            assert distance(plain(model), stock) < 1e-3, family
        return str(error).replace(type(model).__name__, "The model")
    with bsviz.patch_model(model, LOCAL):
        assert distance(plain(model), stock) > 1e-2, f"{family} bypassed the pattern"
        with pytest.raises(bsviz.PatternError, match="output_attentions"):
            model(TOKENS, output_attentions=True)
    # Kolibri's own selection of keys assumes padding on the left; its mask is refused otherwise.
    calls = [generated] if family == "kolibri1_1" else [padded, generated]
    for call in calls + RUN_ALL * [gradients, with_static_cache]:
        try:
            expected = call(model)
        except Exception:
            if RUN_ALL:
                continue
            raise
        with bsviz.patch_model(model) as patch:
            assert distance(call(model), expected) < 1e-3, (family, call.__name__)
            if RUN_ALL and call is generated:
                try:
                    assert distance(call(model, cache=patch.evicting_cache()), expected) < 1e-3, (
                        family
                    )
                except ValueError as error:
                    print(f"{family} takes no evicting cache: {error}")
    return "matched"


@pytest.mark.parametrize("family", MATCHED)
def test_a_dense_pattern_matches_the_stock_model(family):
    assert outcome(family) == "matched"


@pytest.mark.parametrize("family", REFUSED)
def test_a_family_that_the_kernel_cannot_follow_is_refused(family):
    assert REFUSED[family] in outcome(family)


def test_a_selection_of_keys_that_is_shorter_than_the_input_is_refused():
    assert "selects its own keys" in outcome("glm_moe_dsa", limit=8)


@pytest.mark.parametrize("limit", [None, 8] if RUN_ALL else [None])
def test_the_other_families_match_or_are_refused(limit):
    others = [family for family in FAMILIES if family not in (*MATCHED, *REFUSED)]
    families, found = FAMILIES if RUN_ALL else others[::4], defaultdict(list)
    for family in families:
        found[outcome(family, limit)].append(family)
    for result, names in sorted(found.items()):
        print(len(names), result, names)
    assert len(found["matched"]) >= 0.65 * len(families)
    assert len(found["not built"]) <= 0.1 * len(families)
