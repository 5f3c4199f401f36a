"""Options, decoding and chosen blocks, where only a real card can show that they are right."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
import triton
from hypothesis import Phase, given, seed, settings

import bsviz
from option_cases import check_chosen_case, check_pattern_case, chosen_cases, pattern_cases
from pair_reference import assert_close, assert_matches, pattern_mask, random_inputs
from specs import make, window

pytestmark = pytest.mark.gpu

# Nearly every example compiles new kernels, so there are few, in tests that can run in parallel.
few_examples = settings(max_examples=4, phases=[Phase.generate])
SHAPES = [((128, 128), torch.bfloat16), ((64, 64), torch.float16), ((128, 64), torch.bfloat16)]
RARE_SHAPES = [((192, 128), torch.bfloat16), ((256, 256), torch.float16), ((40, 24), torch.float32)]
STREAMING = make(4096, 64, window(700, "tokens"), {"type": "global", "positions": [0]}, causal=True)


def shapes(listed):
    return pytest.mark.parametrize(("sizes", "dtype"), listed, ids=str)


def tensors_for(query_len, key_len, batch=2, size=128):
    return random_inputs(batch, 8, 2, query_len, key_len, (size, size), torch.bfloat16, "cuda")


def for_some(cases, check, sizes, dtype):
    @seed(sum(sizes))
    @few_examples
    @given(cases)
    def check_one(case):
        check(case | {"sizes": sizes}, "triton", dtype)

    check_one()


@shapes(SHAPES + RARE_SHAPES[:2])
@pytest.mark.parametrize("block_size", [64, 128])
@pytest.mark.parametrize("family", ["chosen", "portable"])
def test_every_option_on_the_tuned_kernels(sizes, dtype, block_size, family, monkeypatch):
    monkeypatch.setenv("BSVIZ_KERNEL", family)
    every_option = {"has_sinks": True, "softcap": 1.5, "return_lse": True}
    cases = pattern_cases(1500, (block_size,), placed=(False,)).map(
        lambda case: case | every_option
    )
    for_some(cases, check_pattern_case, sizes, dtype)


@pytest.mark.parametrize("size", [64, 128, 256])
def test_sinks_on_split_rows_and_empty_rows(size):
    rules = [{"type": "global", "positions": [1]}]
    pattern = make(40 * size - 5, size, *rules, remove_blocks=[[7, 1]])
    tensors = random_inputs(1, 2, 1, *[pattern.seq_len] * 2, (size, size), torch.bfloat16, "cuda")
    options = {"sinks": torch.tensor([5.0, -1.0]).cuda(), "softcap": 1.5, "return_lse": True}
    mask = torch.from_numpy(pattern.token_mask()).cuda().expand(1, 2, -1, -1)
    assert_matches(partial(bsviz.attention, p=pattern), tensors, mask, **options)


@shapes(SHAPES + RARE_SHAPES)
@pytest.mark.parametrize("block_size", [64, 128])
def test_any_placement_on_the_list_kernels(sizes, dtype, block_size):
    cases = pattern_cases(900, (block_size,), groups=(1, 4, 7), placed=(True,))
    for_some(cases, check_pattern_case, sizes, dtype)


@shapes(SHAPES + RARE_SHAPES)
@pytest.mark.parametrize("query_block", [1, 24])
def test_any_choice_of_blocks_on_the_list_kernels(sizes, dtype, query_block):
    cases = chosen_cases(900, (16, 64, 100), (query_block,), groups=(1, 4, 7, 16))
    for_some(cases, check_chosen_case, sizes, dtype)


@shapes([*SHAPES[:2], RARE_SHAPES[1]])
@pytest.mark.parametrize("block_size", [64, 128])
@pytest.mark.parametrize("family", ["chosen", "portable"])
def test_any_choice_of_blocks_on_the_tuned_kernels(sizes, dtype, block_size, family, monkeypatch):
    monkeypatch.setenv("BSVIZ_KERNEL", family)
    every_option = {"has_sinks": True, "softcap": 1.5, "return_lse": True}
    cases = chosen_cases(2500, (block_size,), (None, 256), placed=(False,))
    for_some(cases.map(lambda case: case | every_option), check_chosen_case, sizes, dtype)


def pattern_step(q, k, v, starts, backend="auto"):
    return bsviz.attention(q, k, v, STREAMING, backend=backend, query_start=starts)


def chosen_step(q, k, v, starts, backend="auto", query_block=1):
    placement = {"query_block": query_block, "causal": True, "query_start": starts}
    blocks = bsviz.top_blocks(q, k, 64, 8, **placement)
    return bsviz.selected_attention(q, k, v, blocks, 64, backend=backend, **placement)


def whole_blocks_step(q, k, v, starts, backend="auto"):
    return chosen_step(q, k, v, None, backend, query_block=64)


decoding_steps = pytest.mark.parametrize("step", [pattern_step, chosen_step])
every_step = pytest.mark.parametrize("step", [pattern_step, chosen_step, whole_blocks_step])


@decoding_steps
@pytest.mark.parametrize("chunk", [1, 100])
def test_a_captured_step_follows_the_positions(step, chunk):
    q, k, v = tensors_for(chunk, 4096)
    starts, graph = torch.tensor([0, 1000], device="cuda"), torch.cuda.CUDAGraph()
    step(q, k, v, starts)
    with torch.cuda.graph(graph):
        replayed = step(q, k, v, starts)
    for _ in range(12):
        starts += 203
        graph.replay()
        assert_close("replay", replayed, step(q, k, v, starts, "torch"), torch.bfloat16)


@decoding_steps
def test_later_steps_compile_nothing_and_build_no_tables(step, monkeypatch):
    q, k, v = tensors_for(1, 4096)
    step(q, k[:, :, :5].clone(), v[:, :, :5].clone(), 4)
    monkeypatch.setattr("bsviz.compute.runners.layout_of", None)
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **info: compiled.append(info)
    )
    for length in (1, 2, 16, 17, 64, 65, 1000, 4096):
        step(q, k[:, :, :length].clone(), v[:, :, :length].clone(), length - 1)
    assert compiled == []


def with_gradients(step, tensors, starts, backend="auto"):
    leaves = [each.detach().requires_grad_() for each in tensors]
    output = step(*leaves, starts, backend)
    return output.detach(), *torch.autograd.grad(output, leaves, tensors[0])


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@every_step
def test_any_stream_gives_the_same_bits_and_the_host_never_waits(step):
    tensors, starts = tensors_for(4000, 4000), torch.tensor([0, 0], device="cuda")
    first, stream = with_gradients(step, tensors, starts), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), never_waiting():
        # The inputs are made on this stream too, so a launch on another one would read too early.
        again = [with_gradients(step, [each.clone() for each in tensors], starts) for _ in range(3)]
        by_torch = with_gradients(step, tensors, starts, "torch") if step is chosen_step else first
    stream.synchronize()
    assert all(all(map(torch.equal, first, each)) for each in again)
    for found, expected in zip(first, by_torch, strict=True):
        assert_close("against PyTorch", found, expected, torch.bfloat16)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_positions_that_the_host_cannot_check_allow_nothing_outside(backend):
    pattern = make(200, 64, window(1))
    tensors = tensors_for(70, 300, batch=6, size=64)
    starts = torch.tensor([170, -30, 2**40, -(2**40), 20, 20], device="cuda")
    spans = torch.tensor([[0, 300]] * 4 + [[-9, 2**40], [90, 10]], device="cuda")
    clamped = torch.tensor([[0, 300]] * 5 + [[90, 90]])
    call = partial(bsviz.attention, p=pattern, backend=backend, query_start=starts, spans=spans)
    assert_matches(call, tensors, pattern_mask(pattern, *tensors[:2], starts, clamped))


@pytest.mark.parametrize("query_block", [1, 64])
def test_memory_grows_with_the_chosen_blocks(query_block):
    def peak_bytes(tokens):
        tensors = [torch.randn(1, n, tokens, 64, device="cuda").bfloat16() for n in (8, 2, 2)]
        torch.cuda.reset_peak_memory_stats()
        with_gradients(partial(chosen_step, query_block=query_block), tensors, None)
        return torch.cuda.max_memory_allocated()

    assert peak_bytes(2**18) < 4.5 * peak_bytes(2**16)


@decoding_steps
def test_torch_compile_can_put_a_step_in_a_cuda_graph(step):
    torch.compiler.reset()
    q, k, v = tensors_for(1, 4096, batch=3, size=64)
    compiled = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    starts = [torch.tensor([5, 900, 3000], device="cuda") + 70 * nth for nth in range(5)]
    found = [compiled(q, k, v, each).clone() for each in starts]
    assert all(map(torch.equal, found, [step(q, k, v, each) for each in starts]))
