import json
from pathlib import Path

import pytest

import bsviz
from bsviz.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mistral").mkdir()
    Path("mistral/config.json").write_text('{"model_type": "mistral", "sliding_window": 64}')


def cost(capsys, line):
    assert main(["cost", *line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_config_s_cost_is_given_beside_dense_and_a_second_model(capsys):
    Path("config.json").write_text('{"model_type": "gpt_oss"}')
    found = cost(capsys, "config.json --against mistral")
    assert (found["seq_len"], found["layers_to_full_reach"]) == (131_072, 2)
    assert found["kv_cache_bytes"] == found["decode_bytes_per_token"] == 4_836_556_800
    assert found["dense_kv_cache_bytes"] == 9_663_676_416
    assert sum(each["prefill_flops"] for each in found["by_layer"]) == found["prefill_flops"]
    assert found["by_layer"][0]["attention"] == "Window of 128 tokens"
    assert found["against"]["kv_cache_bytes"] == 32 * 64 * 4096


def test_the_text_names_the_layers_and_a_length_past_the_model_s(capsys):
    assert main(["cost", "gemma-3-27b", "--seq-len", "1048576", "--dtype", "fp8"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "62 layers, 32 query heads on 16 key heads, head size 128" in text
    assert "Dense 10 40.0 GiB (99.5%)" in text
    assert "Layers to full reach: 6 The model's config allows only 131,072 tokens" in text


def test_a_pattern_takes_its_sizes_from_flags(capsys):
    found = cost(capsys, "streamingllm --layers 32 --heads 32 --kv-heads 8 --head-size 128")
    assert (found["kv_cache_bytes"], found["notes"]) == (516 * 32 * 4096, [])
    assert "not a real model's" in cost(capsys, "streamingllm")["notes"][0]
    assert cost(capsys, "bigbird")["kv_cache_bytes"] is None


def test_a_converted_config_keeps_its_sizes(capsys):
    assert main(["convert", "mistral", "--seq-len", "256", "-o", "stack.json"]) == 0
    assert cost(capsys, "stack.json --seq-len 512") == cost(capsys, "mistral --seq-len 512")
    assert main(["convert", "mistral", "--seq-len", "256", "-o", "one.py"]) == 0
    assert main(["stats", "stack.json", "--json"]) == 0
    pairs = bsviz.work(bsviz.load("stack.json", head=31)).allowed_pairs
    assert json.loads(capsys.readouterr().out)["allowed_pairs"] == 32 * 32 * pairs


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cost gemma-3", "only a pattern, without a model's sizes. Use gemma-3-27b"),
        ("cost gemma-3-27b --heads 4", "its own sizes; leave out --heads"),
        ("cost dense --heads 4 --kv-heads 3", "does not divide the 4 heads"),
        ("cost dense --layers 0", "--layers must be from 1"),
        ("cost gemma-3-27b --seq-len 0", "seq_len must be at least 1"),
        ("cost .", "holds no config.json"),
        ("stats deepseek-v3.2", "2,048 keys chosen at run time"),
        ("quality qwen3-next-80b", "linear attention"),
        ("convert deepseek-v3.2 -o mask.npy", "chosen at run time"),
        ("convert mistral -o mistral/config.json", "is the input file"),
    ],
)
def test_refusals(capsys, line, words):
    assert main(line.split()) == 2
    assert words in capsys.readouterr().err
