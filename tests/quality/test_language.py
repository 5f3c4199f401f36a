"""With the real distilgpt2, which is downloaded the first time."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import bsviz
from bsviz.cli import main
from bsviz.quality import adaptive, language, pretrained, writing
from bsviz.quality.records import MODEL_TOKENS, Crop, sample_text
from decoders import SINKS, tiny_eager
from specs import make, window

MODEL = "distilbert/distilgpt2"


def test_a_dense_pattern_is_the_stock_model_and_a_sink_saves_a_window():
    found = language.measure_quality(bsviz.preset("dense", 256, causal=True), MODEL, sample_text())
    model, tokens, _ = pretrained.prepare(MODEL, sample_text(), 256, lambda *_: None)
    with torch.no_grad():
        assert found.dense_perplexity == pytest.approx(
            float(model(tokens, labels=tokens).loss.exp()), 1e-4
        )
    assert found.sparse_perplexity == pytest.approx(found.dense_perplexity, 1e-4)
    assert found.logit_difference < 1e-3
    assert np.array_equal(found.mass_kept, np.ones((6, 12)))
    assert (found.is_dense, found.head_that_keeps_least) == (True, None)
    _, without, with_sink = found.sink_perplexities.values()
    assert found.dense_perplexity < with_sink < without / 5


def test_mass_kept_and_head_inputs_agree_with_the_model_s_own_attention_weights():
    pattern = make(64, 8, window(1), causal=True)
    found = language.measure_quality(pattern, MODEL, sample_text())
    model, tokens, _ = pretrained.prepare(MODEL, sample_text(), 64, lambda *_: None)
    model.set_attn_implementation("eager")
    with torch.no_grad():
        weights = torch.cat(model(tokens, output_attentions=True).attentions).cpu().numpy()
    model.set_attn_implementation("sdpa")
    assert found.maps == pytest.approx(weights, abs=1e-3)
    assert found.mass_kept[found.head_that_keeps_least] == found.mass_kept.min()
    assert (found.is_dense, found.first_block_matters) == (False, True)
    assert found.mass_kept == pytest.approx(
        (weights * pattern.token_mask()).sum((2, 3)) / 64, abs=1e-4
    )
    yours = adaptive.on_model(pattern, 2, 0, MODEL, sample_text(), 4, 7).yours
    assert yours.mass_kept == pytest.approx(found.mass_kept[4, 7], abs=1e-4)


def test_a_short_text_gives_the_losses_that_the_whole_pattern_gives_its_tokens():
    drawn = [{"type": "random", "per_row": 1}, {"type": "global", "positions": [-1]}]
    pattern = make(64, 4, window(0), *drawn, causal=True)
    whole = language.measure_what_fits(pattern, MODEL, sample_text())
    short = language.measure_what_fits(pattern, MODEL, "".join(whole.words[:30]))
    assert (whole.crop, short.crop) == (None, Crop(30, 64, by_model=False))
    assert short.sparse_loss == pytest.approx(whole.sparse_loss[:29], abs=1e-3)
    assert short.density == pytest.approx(pattern.token_mask()[:30, :30].sum() / (30 * 31 / 2))


def test_a_longer_request_is_cut_to_the_model_s_limit():
    crop = pretrained.needed_crop(MODEL, sample_text(), 2048, lambda *_: None)
    assert crop == Crop(MODEL_TOKENS[MODEL], 2048, by_model=True)
    assert str(crop).startswith("The model reads at most 1,024 tokens")
    with pytest.raises(bsviz.PatternError, match="The text has 1 token"):
        pretrained.needed_crop(MODEL, "a", 2048, lambda *_: None)


def test_the_command_takes_a_stack_and_prints_both_ways(capsys, tmp_path):
    (tmp_path / "text").write_text(sample_text()[3000:], "utf-16")
    command = ["quality", "sparse-transformer-heads", "--seq-len", "32", "--model", MODEL]
    assert main([*command, "--text", str(tmp_path / "text"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["sparse_perplexity"] > found["dense_perplexity"] > 1
    assert len(found["sparse_loss"]) == 31
    assert main([*command, "--text", str(tmp_path / "text")]) == 0
    assert f"{found['dense_perplexity']:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bigbird", "--seq-len", "64"], "not causal"),
        (["streamingllm"], "4,096 tokens, but distilbert/distilgpt2 is run on at most 1,024"),
        (
            ["streamingllm", "--seq-len", "1024", "--text", "requirements.txt"],
            "The text has only 4 tokens",
        ),
        (["streamingllm", "--seq-len", "1"], "at least 2 tokens"),
        (["streamingllm", "--text", "missing.txt"], "cannot be read"),
    ],
)
def test_bad_input_gets_one_clear_line(arguments, message, capsys, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    assert main(["quality", *arguments, "--model", MODEL]) == 2
    error = capsys.readouterr().err
    assert (message in error, error.count("\n")) == (True, 1)


def test_the_sample_fills_the_longest_input_of_gpt2():
    assert pretrained.prepare(MODEL, sample_text(), 1024, lambda *_: None)[1].shape == (1, 1024)


def test_a_failed_download_is_explained(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "bsviz", "quality", "streamingllm", "--model", MODEL]
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "could not be downloaded" in done.stderr


def test_a_config_with_no_tokenizer_is_not_blamed_on_the_text(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(bsviz.PatternError, match="could not be downloaded or loaded"):
        pretrained.prepare(str(tmp_path), sample_text(), 8, lambda *_: None)


def test_a_dense_pattern_writes_the_stock_text_and_a_window_keeps_its_cache_small():
    dense = writing.write_text(bsviz.preset("dense", 24, causal=True), MODEL, "Tea, 茶 or", 6)
    assert (dense.shared_tokens, dense.sparse.pieces) == (6, dense.dense.pieces)
    assert np.array_equal(dense.sparse.cache_bytes, 36 * 2**10 * dense.tokens_read)
    assert np.array_equal(dense.sparse.cache_bytes, dense.dense.cache_bytes)
    tokenizer = pretrained.tokenizer_and_limit(MODEL)[0]
    assert "".join(dense.dense.pieces) == tokenizer.decode(dense.dense.ids)
    narrow = make(24, 8, window(2, "tokens"), causal=True)
    found = writing.write_text(narrow, MODEL, sample_text(), 6)
    assert (found.prompt_tokens, found.sparse.cache_bytes.max()) == (18, 3 * 36 * 2**10)
    assert found.logit_difference < 1e-3


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_the_maps_follow_a_model_s_own_window_cap_and_sinks(family, monkeypatch):
    model, tokens = tiny_eager(family)
    monkeypatch.setattr(language, "prepare", lambda *_: (model, tokens[:1], ["word"] * 48))
    found = language.measure_quality(SINKS, "tiny", "")
    with torch.no_grad():
        weights = torch.cat(model(tokens[:1], output_attentions=True).attentions).numpy()
    assert found.maps == pytest.approx(weights, abs=1e-3)
    kept = (weights * SINKS.token_mask()).sum((2, 3)) / weights.sum((2, 3))
    assert found.mass_kept == pytest.approx(kept, abs=1e-4)
    with pytest.raises(bsviz.PatternError, match="a window or chunks of its own"):
        language.head_inputs("tiny", "", 48, 0, 0)
