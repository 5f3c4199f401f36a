import pytest
import torch
import torch._inductor.config
from hypothesis import given, settings
from torch.nn.attention.flex_attention import flex_attention

import bsviz
from bsviz.compute.reference import reference_attention
from specs import make, patterns, window
from tensors import inputs

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
DIAGONAL = make(48, 16, window(0))
AWKWARD = make(
    300, 24, window(30, "tokens"), causal=True, remove_blocks=[[3, 3]], documents=[99, 201]
)


def assert_agrees(flex, pattern, backend="torch", **options):
    q, k, v = inputs(backend, pattern.seq_len, head_size=32)
    expected = reference_attention(q, k, v, torch.from_numpy(pattern.token_mask()).to(q.device))
    found = flex(q, k, v, block_mask=bsviz.to_flex(pattern, q.device, **options))
    torch.testing.assert_close(found, expected.float(), atol=2e-5, rtol=1e-4)


def test_the_block_lists_are_the_pattern_s():
    assert bsviz.to_flex(DIAGONAL, "cpu").to_dense()[0, 0].tolist() == torch.eye(3).tolist()


@settings(max_examples=8)
@given(patterns(longest=150, sizes=(4, 16, 32)))
def test_eager_mode_agrees_with_the_reference(pattern):
    assert_agrees(flex_attention, pattern)


# Precompiling the C++ headers takes longer than it saves for one kernel.
@torch._inductor.config.patch(cpp_cache_precompile_headers=False)
def test_compiled_mode_agrees_with_the_reference():
    assert_agrees(torch.compile(flex_attention, dynamic=False, fullgraph=True), DIAGONAL)


@pytest.mark.gpu
@pytest.mark.parametrize(("pattern", "options"), [(AWKWARD, {}), (DIAGONAL, {"block_size": 128})])
def test_compiled_mode_agrees_on_a_gpu(pattern, options):
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    assert_agrees(compiled, pattern, "triton", **options)
