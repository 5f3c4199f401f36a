import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given, settings

import bsviz
from bsviz.compute import runners
from bsviz_kernels.options import Options
from pair_reference import assert_matches, pattern_mask
from specs import make, patterns, window
from tensors import GPU, assert_matches_reference, every_backend, inputs

DTYPES = [torch.bfloat16, torch.float16, torch.float32]
SINK = {"type": "global", "positions": [0]}


@pytest.mark.parametrize(
    ("backend", "examples"),
    [("torch", 200), ("interpreter", 25), pytest.param("triton", 100, marks=pytest.mark.gpu)],
)
def test_any_pattern_matches_the_reference(backend, examples):
    @settings(max_examples=examples)
    @given(patterns(longest=100, sizes=(4, 8, 24, 48, 64)))
    def check(pattern):
        assert_matches_reference(inputs(backend, pattern.seq_len), pattern, backend)

    check()


@every_backend
@pytest.mark.parametrize("block_size", [4, 8, 24, 48, 128])
def test_any_block_size(backend, block_size):
    pattern = make(5 * block_size - 1, block_size, window(1), causal=True, add_blocks=[[4, 0]])
    tensors = inputs(backend, pattern.seq_len, dtype=torch.float16)
    assert_matches_reference(tensors, pattern, backend)


@every_backend
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("head_size", [16, 20, 80, 256])
def test_any_dtype_and_head_size(backend, dtype, head_size):
    pattern = make(100, 64, window(30, "tokens"))
    assert_matches_reference(
        inputs(backend, 100, head_size=head_size, dtype=dtype), pattern, backend
    )


@every_backend
def test_grouped_heads_with_one_pattern_per_head(backend):
    each = [
        make(70, 32, window(0)),
        make(70, 32, SINK, causal=True),
        make(70, 64, window(9, "tokens")),
    ]
    tensors = inputs(backend, 70, heads=4, key_heads=2, batch=2)
    assert_matches_reference(tensors, [*each, each[0]], backend)
    assert_matches_reference(inputs(backend, 70, heads=3, key_heads=1), each[1], backend)


@every_backend
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
        lambda x: x.repeat(1, 1, 1, 3)[..., 64:128],
        lambda x: x.repeat(1, 1, 1, 2)[..., 1:65],
        lambda x: x[:1].expand_as(x),
    ],
    ids=["tokens first", "features first", "packed", "misaligned", "broadcast"],
)
def test_strided_inputs(backend, view):
    tensors = inputs(backend, 70, heads=2, batch=2, head_size=64, dtype=torch.float16)
    assert_matches_reference([view(x) for x in tensors], make(70, 64, window(0)), backend)


@every_backend
@pytest.mark.parametrize("scale", [0.1, 0, -0.3, 1e-50])
def test_any_scale(backend, scale):
    assert_matches_reference(
        inputs(backend, 40), make(40, 32, window(0), causal=True), backend, scale
    )


@every_backend
def test_huge_scores_stay_finite_and_no_mask_value_is_mistaken_for_one(backend):
    q, k, v = inputs(backend, 32)
    pattern = make(32, 16, window(0, "tokens"))
    output = bsviz.attention(q.abs() * 1e3, k.abs() * -1e3, v, pattern, backend=backend)
    torch.testing.assert_close(output, v)


@pytest.mark.parametrize("backend", ["interpreter", GPU])
def test_long_rows_are_split_and_merged(backend):
    # Most tokens of the first block row have keys in only some of its parts.
    long_row = {"type": "global", "unit": "tokens", "positions": [0, 3]}
    pattern = make(630, 16, long_row, add_blocks=[[0, 20]])
    tensors = inputs(backend, 630)
    plan = runners.runner_for((pattern,), tensors[0], 1, backend).plan
    assert all(plan.schedule(name).slot_count for name in ("forward", "query_grad", "key_grad"))
    assert_matches_reference(tensors, pattern, backend)


@pytest.mark.parametrize("backend", ["interpreter", GPU])
@pytest.mark.parametrize(
    ("block_size", "expected"), [(16, 11 * 16**2), (24, 7 * 32**2), (64, 4 * 64**2)]
)
def test_executed_pairs_are_what_the_kernel_counts(backend, block_size, expected):
    pattern = make(90, block_size, window(1), causal=block_size == 16)
    if block_size == 24:
        pattern = pattern.replace(rules=[window(0)])
    q, k, v = inputs(backend, 90, heads=2, dtype=torch.float16)
    runner = runners.runner_for((pattern,) * 2, q, 2, backend)
    counter = torch.zeros(1, dtype=torch.int64, device=q.device)
    runner.forward(Options(log2_scale=1.0, pair_counter=counter), q, k, v)
    assert counter.item() == 2 * runner.execution().executed_pairs == 2 * expected


def test_the_torch_back_end_passes_gradcheck():
    tensors = [x.requires_grad_() for x in inputs("torch", 9, head_size=3, dtype=torch.float64)]
    pattern = make(9, 4, window(0), causal=True, remove_blocks=[[1, 1]])
    assert torch.autograd.gradcheck(lambda *leaves: bsviz.attention(*leaves, pattern), tensors)


def test_a_long_input_needs_no_square_array():
    # Near the tested token the values are small, so float32 adds them without rounding.
    values = torch.arange(-70_000.0, 61_072.0).view(1, 1, -1, 1).expand(-1, -1, -1, 16)
    output = bsviz.attention(values * 0, values * 0, values, make(131_072, 128, window(1)))
    assert output[0, 0, 70_000, 0].item() == pytest.approx(546 * 128 + 63.5 - 70_000)


def test_under_autocast_and_compile_the_result_is_the_same():
    tensors, pattern = inputs("torch", 64), make(64, 16, window(1))
    expected = bsviz.attention(*tensors, pattern)
    with torch.autocast("cpu"):
        assert torch.equal(bsviz.attention(*tensors, pattern), expected)
    compiled = torch.compile(lambda q, k, v: 2 * bsviz.attention(q, k, v, pattern), backend="eager")
    assert torch.equal(compiled(*tensors), 2 * expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v, p: (q, k, v, p.replace(seq_len=64)), "have 32 tokens.*has 64"),
        (lambda q, k, v, p: (q[0], k, v, p), r"q must be a tensor of \[batch"),
        (lambda q, k, v, p: (q, k.half(), v, p), "share a floating-point dtype"),
        (lambda q, k, v, p: (q, k, v[:, :, :8], p), "must agree"),
        (lambda q, k, v, p: (q, k[:, :2], v[:, :2], p), "2 heads, which does not divide q's 3"),
        (lambda q, k, v, p: (q, k, v, [p, p]), "lists 2 patterns, but q has 3 heads"),
        (lambda q, k, v, p: (q, k, v, p.to_dict()), "must be a Pattern"),
        (lambda q, k, v, p: (q, k, v, p, float("nan")), "scale must be a finite"),
        (lambda q, k, v, p: (q, k, v, p, None, "cuda"), "use one of auto, triton"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    with pytest.raises(bsviz.PatternError, match=message):
        bsviz.attention(*change(*inputs("torch", 32, heads=3), make(32, 16, window(0))))


def test_the_gpu_back_end_refuses_cpu_tensors():
    with pytest.raises(bsviz.BackendUnavailableError, match="GPU"):
        bsviz.attention(*inputs("torch", 32), make(32, 16), backend="triton")


@pytest.mark.parametrize(
    ("before", "backend"),
    [
        ("import triton.language", "interpreter"),
        ("import sys; sys.modules['triton'] = None", "auto"),
    ],
    ids=["triton imported first", "no triton"],
)
def test_a_cold_start_on_two_threads(before, backend):
    program = f"""{before}
import torch, bsviz
from concurrent.futures import ThreadPoolExecutor
v = torch.arange(64.).view(1, 1, 64, 1).expand(1, 1, 64, 16)
run = lambda name: bsviz.attention(v * 0, v * 0, v, bsviz.preset(name, 64, 16), backend={backend!r})
print([out[0, 0, 0, 0].item() for out in ThreadPoolExecutor(2).map(run, ["diagonal", "dense"])])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[7.5, 31.5]\n"


@every_backend
def test_a_repeated_call_skips_no_check_and_no_conversion(backend):
    q, k, v = inputs(backend, 32)
    pattern = make(32, 16, window(0))
    for scale in (None, -0.5, 0.5):
        first, second = (bsviz.attention(q, k, v, pattern, scale, backend) for _ in range(2))
        assert torch.equal(first, second)
    assert torch.equal(bsviz.attention(-q, k, v, pattern, -0.5, backend), first)
    with pytest.raises(bsviz.PatternError, match="share a floating-point dtype"):
        bsviz.attention(q, k, v.half(), pattern, 0.5, backend)
    with pytest.raises(bsviz.PatternError, match="must agree"):
        bsviz.attention(q, k, v[:, :, :9], pattern, 0.5, backend)


@pytest.mark.parametrize("backend", ["interpreter", GPU])
@pytest.mark.parametrize(("block_size", "group", "packed"), [(16, 4, 4), (16, 6, 2), (24, 4, 2)])
def test_heads_that_share_keys_share_a_small_tile(backend, block_size, group, packed):
    long_row = {"type": "global", "unit": "tokens", "positions": [3], "direction": "rows"}
    pattern = make(12 * block_size - 3, block_size, long_row, add_blocks=[[4, 4], [11, 11]])
    tensors = inputs(backend, pattern.seq_len, group, 1, dtype=torch.float16)
    runner = runners.runner_for((pattern,) * group, tensors[0], 1, backend)
    assert runner.plan.configs.forward.packed_heads == packed
    assert runner.plan.schedule("forward").slot_count > 0, "the long row must be split"
    counter = torch.zeros(1, dtype=torch.int64, device=tensors[0].device)
    runner.forward(Options(log2_scale=1.0, pair_counter=counter), *tensors)
    assert counter.item() == group * runner.execution().executed_pairs
    options = {"sinks": torch.arange(group).to(counter.device, torch.float32), "return_lse": True}
    call = partial(bsviz.attention, p=pattern, backend=backend)
    assert_matches(call, tensors, pattern_mask(pattern, *tensors[:2]), **options)
