"""`deterministic=False`, and the Hopper kernel that it selects."""

from functools import partial

import pytest
import torch
from hypothesis import Phase, given, seed, settings

import bsviz
from bsviz.compute import runners
from bsviz_kernels import tile_choice
from option_cases import check_chosen_case, check_pattern_case, chosen_cases, pattern_cases
from pair_reference import assert_close, assert_matches, random_inputs
from specs import make, window
from tensors import every_backend, inputs, with_gradients

SHAPES = [((128, 128), torch.bfloat16), ((64, 64), torch.float16), ((72, 100), torch.bfloat16)]
SMALL = make(40, 16, window(1))


@every_backend
def test_without_a_fused_kernel_the_flag_changes_nothing(backend):
    tensors = inputs(backend, 40)
    usual, allowed = (
        with_gradients(
            partial(bsviz.attention, p=SMALL, backend=backend, deterministic=flag),
            tensors,
            tensors[0],
        )
        for flag in (True, False)
    )
    assert all(map(torch.equal, usual, allowed))


@pytest.mark.parametrize("flag", [None, 0, "no"])
def test_the_flag_must_be_a_bool(flag):
    tensors, blocks = inputs("torch", 40), torch.zeros(1, 1, 3, 1, dtype=torch.int32)
    bsviz.attention(*tensors, SMALL, deterministic=False)
    with pytest.raises(bsviz.PatternError, match="deterministic"):
        bsviz.attention(*tensors, SMALL, deterministic=flag)
    with pytest.raises(bsviz.PatternError, match="deterministic"):
        bsviz.selected_attention(*tensors, blocks, 16, deterministic=flag)


@pytest.mark.parametrize("compiled", [False, True])
def test_only_the_flag_lets_a_back_end_add_in_any_order(compiled, monkeypatch):
    seen, backward = [], runners.Runner.backward

    def spy(runner, options, *tensors):
        seen.append(options.any_order)
        return backward(runner, options, *tensors)

    def run(**options):
        call = partial(bsviz.attention, p=SMALL, **options)
        call = torch.compile(call, backend="aot_eager", fullgraph=True) if compiled else call
        with_gradients(call, inputs("torch", 40), torch.ones(1, 1, 40, 16))

    monkeypatch.setattr(runners.Runner, "backward", spy)
    torch.compiler.reset()
    run(), run(deterministic=False), run()
    torch.use_deterministic_algorithms(True)
    try:
        run(deterministic=False)
    finally:
        torch.use_deterministic_algorithms(False)
    assert seen == [None, True, None, None]


@pytest.fixture
def fused_launches(monkeypatch):
    """Makes the fused kernel the choice wherever it can run, and lists its launches."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only a Hopper card has the fused kernel")
    from bsviz_kernels.hopper import query_sums

    launches, finish = [], query_sums.finish
    monkeypatch.setattr(query_sums, "finish", lambda *given: launches.append(finish(*given)))
    free = tile_choice.Cost(-1, -1)
    monkeypatch.setattr(tile_choice, "_FUSED_COSTS", {64: free, 128: free})
    monkeypatch.setattr(runners, "_cached", lambda identity, build: build())
    for name in ("attention", "selected_attention"):
        monkeypatch.setattr(bsviz, name, partial(getattr(bsviz, name), deterministic=False))
    return launches


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "dtype"), SHAPES, ids=str)
@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize("is_chosen", [False, True])
def test_any_pattern_or_choice_of_blocks(sizes, dtype, has_options, is_chosen, fused_launches):
    options = {"has_sinks": has_options, "softcap": 1.5 if has_options else None, "sizes": sizes}
    cases, check = pattern_cases(1500, (128, 100), placed=(False,)), check_pattern_case
    if is_chosen:
        cases, check = chosen_cases(2500, (128,), (None, 256), placed=(False,)), check_chosen_case

    @seed(sum(sizes))
    @settings(max_examples=8, phases=[Phase.generate])
    @given(cases)
    def check_one(case):
        fused_launches.clear()
        check(case | options | {"return_lse": has_options}, "triton", dtype)
        assert fused_launches

    check_one()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_split_columns_empty_rows_and_empty_columns(size, fused_launches):
    pattern = make(5115, 128, {"type": "global", "positions": [1]}, remove_blocks=[[7, 1], [1, 9]])
    tensors = random_inputs(2, 2, 1, 5115, 5115, (size, size), torch.bfloat16, "cuda")
    mask = torch.from_numpy(pattern.token_mask()).cuda().expand(2, 2, -1, -1)
    assert_matches(partial(bsviz.attention, p=pattern), tensors, mask)
    assert fused_launches


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_a_graph_replay_starts_its_sums_again(size, fused_launches, monkeypatch):
    plans = {}
    monkeypatch.setattr(
        runners, "_cached", lambda key, build: plans.get(key) or plans.setdefault(key, build())
    )
    pattern = make(8192, 128, window(2000, "tokens"), causal=True)
    tensors = inputs("triton", 8192, heads=8, key_heads=2, head_size=size, dtype=torch.bfloat16)

    def run(**options):
        return with_gradients(partial(bsviz.attention, p=pattern, **options), tensors, tensors[0])

    repeatable, first = ([each.detach() for each in run(deterministic=d)] for d in (True, False))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        _, dq, dk, dv = run()
    for _ in range(10):
        graph.replay()
        assert_close("dq", dq, repeatable[1], torch.bfloat16)
        assert torch.equal(dk, first[2])
        assert torch.equal(dv, first[3])
    assert fused_launches
