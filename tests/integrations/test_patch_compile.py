"""A patched model compiles into one graph, which serves any padding and packing."""

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

import bsviz
from decoders import BY_HEAD, LOCAL, SINKS, tiny, tiny_eager
from patched import GREEDY, assert_close, outputs_and_gradients

INDEX = torch.arange(48)
EVERY = torch.ones(2, 48, dtype=torch.bool)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def packed(*borders):
    return (
        INDEX - (torch.tensor(borders)[:, None] <= INDEX) * torch.tensor(borders)[:, None]
    ).clone()


def test_one_graph_trains_on_any_packing():
    model, tokens = tiny_eager("gemma2", num_hidden_layers=1)
    model.train()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    with bsviz.patch_model(model, bsviz.Stack(BY_HEAD.layers[:1])):
        for ids in (packed(20, 7), packed(0, 0), packed(1, 40)):
            found, expected = (
                outputs_and_gradients(each, EVERY, tokens, position_ids=ids, use_cache=False)
                for each in (compiled, model)
            )
            assert_close(found, expected)
    assert counter.frame_count == 1


@torch.no_grad()
def test_one_graph_takes_any_padding_and_another_pattern_gets_its_own():
    model, tokens = tiny(num_hidden_layers=1)
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for pattern in (SINKS, LOCAL):
        with bsviz.patch_model(model, pattern):
            for mask in (torch.tensor([[0], [13]]) <= INDEX, torch.tensor([[9], [48]]) > INDEX):
                assert_close(compiled(tokens, mask).logits, model(tokens, mask).logits)
    assert counter.frame_count == 2


@torch.no_grad()
@pytest.mark.parametrize("has_4d_mask", [False, True])
def test_decoding_with_a_static_cache_compiles_once(has_4d_mask):
    model, tokens = tiny(num_hidden_layers=1)
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    with bsviz.patch_model(model, SINKS):
        cache = transformers.StaticCache(model.config, max_cache_len=48)
        model(tokens[:, :40], cache=cache)
        found = []
        for at in range(40, 48):
            mask = (at >= INDEX).view(1, 1, 1, 48) if has_4d_mask else None
            found.append(compiled(tokens[:, at, None].clone(), mask, cache=cache).logits)
        assert_close(torch.cat(found, 1), model(tokens).logits[:, 40:])
    assert counter.frame_count == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("pattern", "padding"), [(LOCAL, 0), (SINKS, 5)])
def test_generate_gives_the_same_logits_from_cuda_graphs(pattern, padding):
    model, tokens = tiny(device="cuda")
    is_real = (torch.tensor([[0], [padding]]) <= INDEX[:20]).to(tokens.device)
    options = {"attention_mask": is_real, "min_new_tokens": 12, "max_new_tokens": 12} | GREEDY
    compiling = {
        "cache_implementation": "static",
        "compile_config": transformers.CompileConfig(fullgraph=True, mode="reduce-overhead"),
    }
    with bsviz.patch_model(model, pattern):
        expected = model.generate(tokens[:, :20], **options).logits
        counters.clear()
        for _ in range(2):
            assert_close(model.generate(tokens[:, :20], **options, **compiling).logits, expected)
    assert counters["stats"]["unique_graphs"] > 0
    assert counters["inductor"]["cudagraph_skips"] == 0


@torch.no_grad()
def test_an_evicting_cache_runs_between_compiled_graphs():
    model, tokens = tiny(num_hidden_layers=1)
    compiled = torch.compile(model, backend="eager")
    with bsviz.patch_model(model, SINKS) as patch:
        cache = patch.evicting_cache()
        model(tokens[:, :46], cache=cache)
        found = [compiled(each.clone(), cache=cache).logits for each in tokens[:, 46:].split(1, 1)]
        assert_close(torch.cat(found, 1), model(tokens).logits[:, 46:])


def test_a_compiled_model_checks_a_checkpoint_that_runs_outside_its_graph():
    model, tokens = tiny(num_hidden_layers=1)
    model.train().gradient_checkpointing_enable({"use_reentrant": False})
    compiled = torch.compile(model, backend="eager")
    with bsviz.patch_model(model, SINKS):
        assert_close(*(outputs_and_gradients(each, EVERY, tokens) for each in (compiled, model)))
        loss = compiled(tokens).logits.sum()
    with pytest.raises(bsviz.PatternError, match="checkpointing"):
        loss.backward()
