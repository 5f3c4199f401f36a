"""What only a real card can show: its own tiles, large sizes, graphs and streams."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bsviz
from bsviz.compute.records import Workload
from bsviz.compute.verify import verify
from specs import make, patterns, window
from tensors import assert_matches_reference, inputs, with_gradients

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize("block_size", [32, 64, 128])
@settings(max_examples=25)
@given(data=st.data())
def test_any_pattern_on_the_tuned_tiles(head_size, block_size, data):
    pattern = data.draw(patterns(longest=2500, sizes=(block_size,)))
    tensors = inputs("triton", pattern.seq_len, 4, 2, head_size, batch=2, dtype=torch.bfloat16)
    assert_matches_reference(tensors, pattern, "triton")


@pytest.mark.parametrize("name", ["bigbird", "window-stripes-globals"])
@pytest.mark.parametrize(("size", "dtype"), [(64, "bfloat16"), (128, "float16")])
def test_a_model_sized_run(name, size, dtype):
    workload = Workload(heads=8, head_size=size, dtype=dtype, backward=True)
    result = verify(bsviz.preset(name, 8000, size), workload)
    assert result.ok, result.kernel_error
    assert result.execution.backend == "triton"


@pytest.mark.parametrize("block_size", [32, 64])
def test_offsets_past_32_bits(block_size):
    small = inputs("triton", 256, head_size=64, dtype=torch.bfloat16)
    storage = torch.empty(1, 1, 256, 9 * 2**20, dtype=torch.bfloat16, device="cuda")
    spread = [storage[..., 64 * i : 64 * (i + 1)].copy_(x) for i, x in enumerate(small)]
    assert_matches_reference(spread, make(256, block_size, window(1)), "triton")


def test_more_heads_than_a_grid_axis_holds():
    tensors = inputs("triton", 16, heads=70, batch=1000)
    assert_matches_reference(tensors, make(16, 16, window(0), causal=True), "triton")


@pytest.mark.parametrize("size", [64, 128])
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
