"""A pair is allowed if both the pattern and the model's own mask allow it."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers

import bsviz
from bsviz.integrations.transformers import combined, own_mask
from bsviz.pattern.pattern import layout_of
from bsviz_kernels.tiles import FULL, unpack
from decoders import BY_HEAD, DENSE, OWN_FIELDS, RANDOM, SINKS, STRIPES, tiny, tiny_eager
from patched import assert_close, masked_by, outputs_and_gradients, positions_of
from specs import make, window

INDEX = torch.arange(48)
PADDINGS = {
    "none": torch.ones(2, 48, dtype=torch.bool),
    "left": torch.tensor([[0], [13]]) <= INDEX,
    "right": torch.tensor([[48], [30]]) > INDEX,
    "between": torch.stack([(INDEX < 11) | (INDEX > 16), (INDEX > 2) & (INDEX < 45)]),
}
DOCUMENTS = [[20, 1, 27], [3, 4, 41]]
PACKED = torch.stack([torch.cat([torch.arange(each) for each in row]) for row in DOCUMENTS])
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def assert_equals_stock(model, source, positions, is_real, tokens, **keywords):
    with nullcontext() if source is None else masked_by(model, source, positions):
        expected = outputs_and_gradients(model, is_real, tokens, **keywords)
    with bsviz.patch_model(model, source):
        assert_close(outputs_and_gradients(model, is_real, tokens, **keywords), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("family", OWN_FIELDS)
def test_logits_and_gradients_under_padding(family, padding, device):
    (model, tokens), is_real = tiny_eager(family, device), PADDINGS[padding]
    for source in (None, BY_HEAD):
        mask = is_real.to(device)
        assert_equals_stock(model, source, positions_of(is_real), mask, tokens, attention_mask=mask)


@pytest.mark.parametrize("family", OWN_FIELDS)
def test_each_sample_has_its_own_packed_documents(family):
    model, tokens = tiny_eager(family)
    for source in (None, BY_HEAD):
        keywords = {"position_ids": PACKED, "use_cache": False}
        assert_equals_stock(model, source, PACKED, PADDINGS["none"], tokens, **keywords)


@torch.no_grad()
def test_a_packed_or_padded_sample_gives_what_it_gives_alone():
    model, tokens = tiny()
    is_real, short = PADDINGS["between"], SINKS.replace(seq_len=42)
    ends = torch.tensor([0, 20, 21, 48, 51, 55, 96])
    with bsviz.patch_model(model, short):
        alone = [model(part[None]).logits[0] for part in tokens.flatten().tensor_split(ends[1:-1])]
        lengths = {"cu_seq_lens_q": ends, "cu_seq_lens_k": ends, "max_length_q": 41}
        packed = model(tokens, position_ids=PACKED, use_cache=False, **lengths).logits
        assert_close(packed.flatten(0, 1), torch.cat(alone))
        padded = model(tokens, attention_mask=is_real, position_ids=positions_of(is_real)).logits
        for row, real, found in zip(tokens, is_real, padded, strict=True):
            assert_close(found[real], model(row[real][None]).logits[0])


def test_a_document_may_end_where_a_chunk_does():
    model, tokens = tiny_eager("llama4_text")
    ids = torch.cat([torch.arange(20), torch.arange(28)]).expand(2, -1)
    keywords = {"position_ids": ids, "use_cache": False}
    assert_equals_stock(model, SINKS, ids, PADDINGS["none"], tokens, **keywords)
    with bsviz.patch_model(model), pytest.raises(bsviz.PatternError, match="count from 0"):
        model(tokens, position_ids=ids + 3, use_cache=False)


@pytest.mark.parametrize("heads", [1, 4])
def test_a_4d_mask_is_combined_with_the_pattern(heads):
    model, tokens = tiny_eager("llama")
    allowed = ((torch.rand(2, heads, 48, 48) < 0.5) | torch.eye(48, dtype=torch.bool)).tril()
    mask = torch.zeros(allowed.shape).masked_fill(~allowed, torch.finfo().min)
    for source in (None, BY_HEAD):
        everything = INDEX.expand(2, -1), PADDINGS["none"], tokens
        assert_equals_stock(model, source, *everything, attention_mask=mask)


def test_a_4d_mask_may_separate_packed_documents():
    model, tokens = tiny_eager("llama")
    document = (PACKED == 0).cumsum(1)
    allowed = (document[:, None, :, None] == document[:, None, None]).tril()
    mask = torch.zeros(allowed.shape).masked_fill(~allowed, torch.finfo().min)
    keywords = {"attention_mask": mask, "position_ids": PACKED}
    assert_equals_stock(model, SINKS, PACKED, PADDINGS["none"], tokens, **keywords)


def test_bidirectional_groups_of_tokens_run_without_a_pattern():
    model, tokens = tiny()
    groups = torch.where((INDEX > 4) & (INDEX < 20), 0, -1).expand(2, -1)

    def logits():
        mask = transformers.masking_utils.create_causal_mask(
            model.config, torch.empty(2, 48, 0), None, None, block_sequence_ids=groups
        )
        return model(tokens, attention_mask=mask).logits

    stock = logits()
    with bsviz.patch_model(model):
        assert_close(logits(), stock)
    with bsviz.patch_model(model, DENSE), pytest.raises(bsviz.PatternError, match="see later ones"):
        logits()


def tiny_encoder(family):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    fields = {"intermediate_size": 32, "initializer_range": 0.2, "pad_token_id": 0}
    own = {"modernbert": {"local_attention": 12}, "distilbert": {"hidden_dim": 32}}
    config = transformers.AutoConfig.for_model(family, **sizes | fields | own.get(family, {}))
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    return model, torch.randint(3, 50, (2, 48))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("family", ["bert", "modernbert", "distilbert"])
def test_an_encoder_takes_a_bidirectional_stack(family, padding):
    (model, tokens), is_real = tiny_encoder(family), PADDINGS[padding]
    longer = [each.replace(causal=False, seq_len=64) for each in (SINKS, STRIPES, RANDOM)]
    for source in (None, bsviz.Stack([longer[:2], longer[2:]]), DENSE):
        positions = positions_of(is_real)
        assert_equals_stock(model, source, positions, is_real, tokens, attention_mask=is_real)


def test_a_short_input_builds_no_mask_and_no_tables_for_the_whole_pattern(monkeypatch):
    model, tokens = tiny_eager("mistral")
    lengths, real_blocks = [], bsviz.compute.runners._blocks

    def blocks(patterns, *arguments):
        lengths.append(patterns[0][0].seq_len)
        return real_blocks(patterns, *arguments)

    monkeypatch.setattr(bsviz.compute.runners, "_blocks", blocks)
    monkeypatch.setattr(own_mask, "_built", None)
    with bsviz.patch_model(model, SINKS.replace(seq_len=2**16, block_size=128)):
        model.generate(tokens, attention_mask=PADDINGS["left"], max_new_tokens=3)
        model(tokens)
    assert {48, 256} <= set(lengths)
    assert max(lengths) == 256


@pytest.mark.parametrize("limit", [(None, None), (0, None), (37, None), (None, 50)])
@pytest.mark.parametrize("causal", [True, False])
def test_an_intersection_has_exactly_the_pairs_of_both(causal, limit):
    rules = window(2), {"type": "scatter", "density": 0.1}, {"type": "random", "per_row": 2}
    pattern = make(300, 3, *rules, causal=causal, documents=[40, 260], remove_blocks=[[20, 20]])
    query, key = np.ogrid[:250, :250]
    radius, chunk = limit
    expected = pattern.token_mask()[:250, :250]
    expected &= abs(query - key) <= (250 if radius is None else radius)
    expected &= query // (chunk or 250) == key // (chunk or 250)
    tiles = layout_of(combined.intersection(pattern, 250, *limit)).tiles()
    found = np.zeros((84, 84, 3, 3), bool)
    masks = np.concatenate([unpack(tiles.masks, 3), np.ones((-FULL, 3, 3), bool)])
    found[tiles.rows, tiles.columns] = masks[tiles.mask_ids]
    assert np.array_equal(found.swapaxes(1, 2).reshape(252, 252), np.pad(expected, (0, 2)))


def test_torch_func_differentiates_a_padded_batch():
    model, tokens = tiny_eager("mistral")
    weights = dict(model.named_parameters())

    def loss(weights):
        keywords = {"attention_mask": PADDINGS["left"], "labels": tokens}
        return torch.func.functional_call(model, weights, tokens, keywords).loss

    with bsviz.patch_model(model, SINKS):
        expected = torch.autograd.grad(loss(weights), list(weights.values()))
        assert_close(tuple(torch.func.grad(loss)(weights).values()), expected)


def test_is_causal_is_honoured_only_if_the_models_mask_follows_it():
    model, tokens = tiny_eager("llama")
    assert_equals_stock(model, None, None, PADDINGS["none"], tokens, is_causal=False)
    encoder, _ = tiny_encoder("bert")
    with bsviz.patch_model(encoder), pytest.raises(bsviz.PatternError, match="is_causal=True"):
        encoder(tokens, is_causal=True)
