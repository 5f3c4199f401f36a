"""What only a real card can show: its own tiles, large sizes, graphs and streams."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.autograd.forward_ad import dual_level, make_dual
from torch.nn.functional import scaled_dot_product_attention

import bsviz
from bsviz.bench.difference import Comparison
from bsviz.bench.records import Workload
from bsviz.bench.verify import verify
from bsviz.compute.reference import reference_attention
from bsviz.compute.runners import runner_for
from bsviz_kernels.options import Options
from bsviz_kernels.tuning import Configs
from pair_reference import assert_close
from specs import make, patterns, window
from tensors import assert_matches_reference, inputs, late_key_inputs, with_gradients

pytestmark = pytest.mark.gpu
# On Hopper, the last of these runs the optimistic softmax.
BLOCK_AND_HEAD_SIZES = [(64, 64), (128, 128), (128, 64)]


@pytest.fixture(autouse=True, params=["chosen", "portable"])
def path(request, monkeypatch):
    """On Hopper each test runs on both families of kernels."""
    if request.param == "portable":
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("the portable kernels are the chosen ones on this card")
        monkeypatch.setenv("BSVIZ_KERNEL", "portable")
    on_hopper = torch.cuda.get_device_capability() == (9, 0)
    return "hopper" if on_hopper and request.param == "chosen" else "portable"


@pytest.mark.parametrize("head_size", [64, 128, 256])
@pytest.mark.parametrize("block_size", [32, 64, 128])
@settings(max_examples=25)
@given(data=st.data())
def test_any_pattern_on_the_tuned_tiles(head_size, block_size, data):
    pattern = data.draw(patterns(longest=2500, sizes=(block_size,)))
    # The next test has the patterns in which hundreds of queries each attend one and the same key.
    mask = pattern.token_mask()
    assume(mask.sum(1).max() > 1 or mask.sum(0).max() < 100)
    tensors = inputs("triton", pattern.seq_len, 4, 2, head_size, batch=2, dtype=torch.bfloat16)
    assert_matches_reference(tensors, pattern, "triton")


@pytest.mark.xfail(reason="dK is exactly 0, and the rounding errors of all its queries add up")
def test_one_key_for_all_queries():
    pattern = make(
        833, 64, {"type": "global", "unit": "tokens", "positions": [416], "direction": "columns"}
    )
    tensors = inputs("triton", 833, 4, 2, 128, batch=2, dtype=torch.bfloat16)
    assert_matches_reference(tensors, pattern, "triton")


@pytest.mark.parametrize("name", ["bigbird", "window-stripes-globals"])
@pytest.mark.parametrize(("size", "dtype"), [(64, "bfloat16"), (128, "float16")])
def test_a_model_sized_run(name, size, dtype, path):
    workload = Workload(heads=8, head_size=size, dtype=dtype, backward=True)
    result = verify(bsviz.preset(name, 8000, size), workload)
    assert result.ok, result.kernel_error
    assert (result.execution.backend, result.execution.kernel) == ("triton", path)


@pytest.mark.parametrize("block_size", [32, 64])
def test_offsets_past_32_bits(block_size):
    small = inputs("triton", 256, head_size=64, dtype=torch.bfloat16)
    storage = torch.empty(1, 1, 256, 9 * 2**20, dtype=torch.bfloat16, device="cuda")
    spread = [storage[..., 64 * i : 64 * (i + 1)].copy_(x) for i, x in enumerate(small)]
    assert_matches_reference(spread, make(256, block_size, window(1)), "triton")


def test_more_heads_than_a_grid_axis_holds():
    tensors = inputs("triton", 16, heads=70, batch=1000)
    assert_matches_reference(tensors, make(16, 16, window(0), causal=True), "triton")


@pytest.mark.parametrize("size", [64, 128, 256])
def test_every_run_and_a_graph_replay_give_the_same_bits(size):
    pattern = bsviz.preset("bigbird", 8192, size, causal=True)
    tensors = inputs("triton", 8192, heads=8, head_size=size, dtype=torch.bfloat16)

    def run():
        return with_gradients(lambda *x: bsviz.attention(*x, pattern), tensors, tensors[0])

    first, graph = [tensor.detach() for tensor in run()], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run()
    for _ in range(10):
        graph.replay()
        assert all(map(torch.equal, first, replayed))


@pytest.mark.parametrize("size", [64, 128])
def test_split_rows_empty_rows_and_one_pattern_per_head(size):
    bigbird = bsviz.preset("bigbird", 40 * size - 5, size)
    holes = bigbird.replace(rules=[{"type": "global", "positions": [1], "direction": "rows"}])
    tensors = inputs("triton", bigbird.seq_len, 2, 1, size, dtype=torch.bfloat16)
    runner = runner_for((bigbird, holes), tensors[0], 1, "triton")
    assert all(runner.plan.schedule(name).slot_count for name in Configs._fields)
    assert_matches_reference(tensors, [bigbird, holes], "triton")
    assert_matches_reference(tensors, holes.replace(rules=[]), "triton")
    counter = torch.zeros(1, dtype=torch.int64, device="cuda")
    runner.forward(Options(log2_scale=1.0, pair_counter=counter), *tensors)
    blocks = bsviz.work(bigbird).block_pairs + bsviz.work(holes).block_pairs
    assert blocks * 0.98 <= counter.item() == 2 * runner.execution().executed_pairs <= blocks


@pytest.mark.parametrize("fault", ["compiler", "result"])
def test_a_hopper_kernel_that_fails_its_self_test_is_replaced(path, fault, monkeypatch):
    if path != "hopper":
        pytest.skip("no Hopper kernel is chosen")
    from bsviz_kernels.hopper import bindings

    monkeypatch.setattr("bsviz_kernels.launchers._launchers", {})
    if fault == "compiler":
        monkeypatch.setattr(bindings, "_KERNELS", {})
    else:
        operand = bindings.operand

        def negating(config, role, head_size):
            convert = operand(config, role, head_size)
            return (lambda x, *layout: convert(-x, *layout)) if role == "visited" else convert

        monkeypatch.setattr(bindings, "operand", negating)
    pattern = make(300 + len(fault), 64, window(1))
    tensors = inputs("triton", pattern.seq_len, head_size=64, dtype=torch.bfloat16)
    with pytest.warns(RuntimeWarning, match="failed its self-test"):
        assert_matches_reference(tensors, pattern, "triton")
    assert runner_for((pattern,), tensors[0], 1, "triton").execution().kernel == "portable"


@pytest.mark.parametrize("size", [64, 40])
def test_a_repeated_call_reads_its_own_tensors_wherever_they_lie(size):
    pattern = make(300, 64, window(1), causal=True)
    mask, storage = torch.from_numpy(pattern.token_mask()).cuda(), 3 * 2 * 300 * size + 8
    # The offset of 1 is not aligned, and the second layout stores the heads of a token together.
    for by_token in (False, True):
        for offset in (0, 8, 0, 1, 0):
            numbers = torch.randn(storage, device="cuda", dtype=torch.float16)
            numbers = numbers[offset : storage - 8 + offset]
            by_head = numbers.view(3, 1, 2, 300, size)
            tensors = numbers.view(3, 1, 300, 2, size).transpose(2, 3) if by_token else by_head
            found = bsviz.attention(*tensors, pattern)
            assert found.is_contiguous()
            assert_close("output", found, reference_attention(*tensors, mask), torch.float16)
    assert bsviz.attention(*(each.detach().requires_grad_() for each in tensors), pattern).grad_fn
    with dual_level(), pytest.raises(bsviz.PatternError, match="forward-mode"):
        bsviz.attention(make_dual(tensors[0], tensors[1]), tensors[1], tensors[2], pattern)


@pytest.mark.parametrize(("block_size", "radius", "side"), [(16, 2047, 128), (128, 15, 64)])
def test_tiles_that_are_chosen_by_the_pairs(block_size, radius, side, path):
    pattern = make(8000, block_size, window(radius, "tokens"), causal=True)
    result = verify(pattern, Workload(heads=16, head_size=128, dtype="bfloat16", backward=True))
    assert result.ok, result.kernel_error
    assert result.execution.tile[0] == (side if path == "hopper" else block_size)


def assert_as_accurate_as_masked_sdpa(tensors, pattern, leave_out=()):
    mask, output_grad = torch.from_numpy(pattern.token_mask()).cuda(), tensors[2].flip(2)
    ours = with_gradients(lambda *x: bsviz.attention(*x, pattern), tensors, output_grad)
    stock = with_gradients(lambda *x: scaled_dot_product_attention(*x, mask), tensors, output_grad)
    exact = with_gradients(
        lambda *x: reference_attention(*x, mask), [x.double() for x in tensors], output_grad
    )
    names = "output", "dq", "dk", "dv"
    for name, mine, theirs, right in zip(names, ours, stock, exact, strict=True):
        if name not in leave_out:
            assert (mine - right).norm() < 2 * (theirs - right).norm(), name


@pytest.mark.parametrize(("block_size", "size"), BLOCK_AND_HEAD_SIZES)
@pytest.mark.parametrize("factor", [3, 8, 60])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_large_scores_are_as_accurate_as_masked_sdpa(block_size, size, factor, dtype):
    pattern = bsviz.preset("bigbird", 4096, block_size)
    q, k, v = inputs("triton", 4096, heads=4, head_size=size, dtype=dtype)
    assert_as_accurate_as_masked_sdpa([q * factor, k * factor, v], pattern)


@pytest.mark.parametrize(("block_size", "size"), BLOCK_AND_HEAD_SIZES)
@pytest.mark.parametrize("rise", [9, 13, 23])
def test_a_head_that_attends_one_late_key(block_size, size, rise):
    tensors = late_key_inputs(rise, size, torch.bfloat16, "cuda")
    pattern = make(1024, block_size, {"type": "dense"})
    # dQ and dK are nearly 0 here, so their errors are only rounding noise.
    assert_as_accurate_as_masked_sdpa(tensors, pattern, leave_out=("dq", "dk"))


@pytest.mark.parametrize(("block_size", "size"), BLOCK_AND_HEAD_SIZES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("rise", [160, 1600])
def test_scores_that_keep_rising_along_a_row(block_size, size, dtype, rise):
    # Some row maxima grow at every tile, some by too little to be updated, and some never. With the
    # steeper rise, weights that are relative to the earlier maximum overflow float32.
    q, k, v = inputs("triton", 1024, heads=2, head_size=size, dtype=dtype)
    q[..., 0] = torch.linspace(-4, 8, 1024)[torch.randperm(1024, generator=torch.Generator())]
    k[..., 0] = torch.linspace(0, rise, 1024)
    pattern = make(1024, block_size, window(4))
    mask = torch.from_numpy(pattern.token_mask()).cuda()
    comparison = Comparison(1, 2048)
    found, right = bsviz.attention(q, k, v, pattern), reference_attention(q, k, v, mask)
    comparison.add(0, torch.arange(2048), found.view(2048, -1), right.view(2048, -1))
    assert comparison.result(str(dtype).removeprefix("torch.")).within_tolerance
