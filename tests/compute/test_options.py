"""The options of `attention`, alone and combined, against a float64 reference of token pairs."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bsviz
from bsviz.compute import runners
from option_cases import check_pattern_case, pattern_cases
from pair_reference import assert_close, assert_matches, pattern_mask, random_inputs
from specs import make, window
from tensors import device_for, every_backend

SINK = {"type": "global", "unit": "tokens", "positions": [0, 1], "direction": "columns"}
STREAMING = make(90, 16, window(20, "tokens"), SINK, causal=True)


def tensors_for(backend, query_len, key_len, batch=2, heads=4, key_heads=2, sizes=(16, 16)):
    shape = batch, heads, key_heads, query_len, key_len
    return random_inputs(*shape, sizes, torch.float32, device_for(backend))


@pytest.mark.parametrize(
    ("backend", "examples"),
    [("torch", 300), ("interpreter", 20)],
)
def test_any_combination_of_options_matches_the_reference(backend, examples):
    @settings(max_examples=examples)
    @given(pattern_cases(longest=70, sizes=(4, 16, 24, 32)))
    def check(case):
        check_pattern_case(case, backend)

    check()


@every_backend
@pytest.mark.parametrize("option", ["sinks", "softcap", "return_lse", "all"])
def test_options_on_split_rows_and_empty_rows(backend, option):
    long_row = {"type": "global", "unit": "tokens", "positions": [0, 3]}
    pattern = make(170, 16, long_row, add_blocks=[[0, 9]], remove_blocks=[[5, 0]])
    tensors = tensors_for(backend, 170, 170, batch=1, heads=1, key_heads=1, sizes=(16, 32))
    if backend != "torch":
        plan = runners.scheduled_runner(((pattern,),), tensors[0], 1, 32, backend).plan
        assert all(plan.schedule(name).slot_count for name in ("forward", "query_grad", "key_grad"))
    options = {"sinks": tensors[0].new_tensor([1.5]), "softcap": 0.7, "return_lse": True}
    options = options if option == "all" else {option: options[option]}
    call = partial(bsviz.attention, p=pattern, backend=backend)
    assert_matches(call, tensors, pattern_mask(pattern, *tensors[:2]), **options)


@every_backend
@pytest.mark.parametrize("chunk", [1, 7, 40])
def test_decoding_step_by_step_equals_one_full_pass(backend, chunk):
    q, k, v = tensors_for(backend, 90, 90, batch=1, heads=2, key_heads=1)
    full = bsviz.attention(q, k, v, STREAMING, backend="torch")
    for start in range(0, 90, chunk if chunk > 1 or backend != "interpreter" else 8):
        end = min(start + chunk, 90)
        step = q[:, :, start:end]
        growing = bsviz.attention(
            step, k[:, :, :end], v[:, :, :end], STREAMING, backend=backend, query_start=start
        )
        # A static cache holds anything after the newest token, and dropped keys may be gone.
        is_unread = torch.ones(90, 1, dtype=torch.bool, device=q.device)
        is_unread[max(0, start - 20) : end] = is_unread[: min(2, end)] = False
        cache = [each.masked_fill(is_unread, torch.nan) for each in (k, v)]
        starts = torch.tensor([start], device=q.device)
        static = bsviz.attention(step, *cache, STREAMING, backend=backend, query_start=starts)
        assert_close("growing cache", growing, full[:, :, start:end], torch.float32)
        assert_close("static cache", static, full[:, :, start:end], torch.float32)


@every_backend
@pytest.mark.parametrize("query_start", [None, 30])
def test_a_later_token_never_changes_an_earlier_output(backend, query_start):
    first = query_start or 0
    tensors = tensors_for(backend, 90, 90, batch=1, heads=2, key_heads=1)
    changed = [torch.cat([each[:, :, :53], 50 * each[:, :, 53:].flip(3)], 2) for each in tensors]
    before, after = (
        bsviz.attention(q[:, :, first:], k, v, STREAMING, backend=backend, query_start=query_start)
        for q, k, v in (tensors, changed)
    )
    assert torch.equal(before[:, :, : 53 - first], after[:, :, : 53 - first])
    assert not torch.equal(before[:, :, 53 - first], after[:, :, 53 - first])


@every_backend
def test_with_spans_alone_the_queries_are_the_last_tokens(backend):
    q, k, v = tensors_for(backend, 3, 40)
    spans = torch.tensor([[5, 40], [0, 39]], device=q.device)
    call = partial(bsviz.attention, p=STREAMING, backend=backend, spans=spans)
    assert_matches(call, [q, k, v], pattern_mask(STREAMING, q, k, 37, spans))


@every_backend
def test_the_lse_joins_two_halves_of_the_keys(backend):
    q, k, v = tensors_for(backend, 40, 40, batch=1)
    even = make(40, 8, {"type": "columns", "stride": 2})
    odd = make(40, 8, {"type": "columns", "stride": 2, "offset": 1})
    (a, a_lse), (b, b_lse) = (
        bsviz.attention(q, k, v, half, backend=backend, return_lse=True) for half in (even, odd)
    )
    share = (a_lse - b_lse).sigmoid()[..., None]
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
    assert_close("joined", share * a + (1 - share) * b, expected, torch.float32)


@every_backend
@pytest.mark.parametrize("query_start", [None, 0])
@pytest.mark.parametrize("logit", [-torch.inf, torch.finfo().min])
def test_a_sink_of_minus_infinity_is_no_sink(backend, query_start, logit):
    pattern = make(40, 16, window(0), remove_blocks=[[1, 1]])
    q, k, v = tensors_for(backend, 40 if query_start is None else 39, 40, batch=1)
    call = partial(
        bsviz.attention, p=pattern, backend=backend, query_start=query_start, return_lse=True
    )
    sinks = q.new_full((4,), logit).requires_grad_()
    output, lse = call(q, k, v, sinks=sinks)
    torch.testing.assert_close((output, lse), call(q, k, v))
    assert torch.autograd.grad(output.sum(), sinks)[0].tolist() == [0] * 4


@every_backend
@pytest.mark.parametrize("softcap", [1e-3, 1e7])
def test_a_very_small_or_very_large_softcap(backend, softcap):
    tensors = tensors_for(backend, 90, 90, batch=1, heads=1, key_heads=1)
    output = bsviz.attention(*tensors, STREAMING, backend=backend, softcap=softcap)
    expected = bsviz.attention(*tensors, STREAMING, None if softcap > 1 else 0)
    torch.testing.assert_close(output, expected, atol=1e-5 if softcap > 1 else 3e-3, rtol=0)


@given(st.integers(0, 40), st.booleans())
@settings(max_examples=4)
def test_the_torch_back_end_passes_gradcheck_with_every_option(start, causal):
    tensors = random_inputs(1, 2, 1, 3, 50, (2, 3), torch.float64, "cpu")
    leaves = [each.requires_grad_() for each in (*tensors, torch.tensor([0.5, -1]).double())]
    options = {"query_start": start, "spans": torch.tensor([[2, 45]]), "softcap": 2}
    pattern = make(43, 4, window(1), causal=causal)
    assert torch.autograd.gradcheck(
        lambda q, k, v, sinks: bsviz.attention(q, k, v, pattern, sinks=sinks, **options), leaves
    )


@pytest.mark.parametrize(("query_len", "key_len"), [(0, 5), (3, 0)])
def test_no_queries_or_no_keys(query_len, key_len):
    q, k, v = (x.requires_grad_() for x in tensors_for("torch", query_len, key_len, sizes=(8, 4)))
    output, lse = bsviz.attention(q, k, v, STREAMING, query_start=0, return_lse=True)
    assert torch.equal(output, torch.zeros(2, 4, query_len, 4))
    assert torch.equal(lse, torch.full((2, 4, query_len), -torch.inf))
    sinks = torch.zeros(4, requires_grad=True)
    output = bsviz.attention(q, k, v, STREAMING, query_start=0, sinks=sinks)
    assert not any(each.any() for each in torch.autograd.grad(output.sum(), (q, k, v, sinks)))
    with pytest.raises(bsviz.PatternError, match="query_start must be from 0"):
        bsviz.attention(q, k, v, STREAMING, query_start=-5)


@every_backend
def test_a_query_start_of_zero_also_leaves_out_unread_keys(backend):
    pattern = make(32, 16, {"type": "columns", "unit": "tokens", "stride": 2})
    q, k, v = tensors_for(backend, 32, 32, batch=1)
    expected = bsviz.attention(q, k, v, pattern, backend="torch")
    k[:, :, 1::2] = v[:, :, 1::2] = torch.nan
    found = bsviz.attention(q, k, v, pattern, backend=backend, query_start=0)
    assert_close("output", found, expected, torch.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "q and k must agree in tokens, but have 3 and 40.*query_start.*it is 37"),
        ({"query_start": 88}, "query_start 88.*reach position 90, but the pattern has 90"),
        ({"query_start": torch.tensor([0, 88])}, "query_start 88"),
        ({"query_start": -1}, "query_start must be from 0"),
        ({"query_start": 1.0}, "query_start must be an int.*not float"),
        ({"query_start": True}, "query_start must be an int.*not bool"),
        ({"query_start": torch.zeros(2)}, "query_start must be an int32 or int64"),
        ({"query_start": torch.tensor([1, 2, 3])}, r"query_start.*\[2\], not.*\[3\]"),
        ({"query_start": torch.tensor([1, 2], device="meta")}, "query_start is on meta"),
        ({"spans": [[0, 4], [0, 4]]}, "spans must be an int32 or int64 tensor.*not list"),
        ({"spans": torch.tensor([0, 4])}, r"spans must be.*\[batch, 2\]"),
        ({"spans": torch.tensor([[0, 4], [5, 4]])}, r"spans\[1\] is \[5, 4\]"),
        ({"spans": torch.tensor([[0, 41], [0, 4]])}, r"spans\[0\] is \[0, 41\].*40"),
        ({"spans": torch.tensor([[0, 9], [0, 4]]), "p": make(8, 4)}, r"spans\[0\] holds 9 tokens"),
        ({"query_start": 0, "sinks": torch.zeros(2)}, r"sinks must be.*\[4\], not.*\[2\]"),
        ({"query_start": 0, "sinks": torch.zeros(4, dtype=torch.int64)}, "sinks must be a float"),
        ({"query_start": 0, "sinks": torch.zeros(4, device="meta")}, "sinks is on meta"),
        ({"query_start": 0, "softcap": 0}, "softcap must be a positive"),
        ({"query_start": 0, "softcap": float("inf")}, "softcap must be a positive"),
        ({"query_start": 0, "return_lse": "no"}, "return_lse must be True or False"),
        ({"query_start": 0, "p": [[STREAMING]]}, "p lists 1 samples, but q has 2"),
        ({"query_start": 0, "p": [[STREAMING], [STREAMING] * 2]}, r"p\[1\] lists 2 patterns"),
        ({"query_start": 0, "p": [[STREAMING], STREAMING]}, "must be a Pattern, not list"),
        ({"query_start": 0, "p": [[STREAMING], [make(8, 4)]]}, "one length, not 90 and 8"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, message):
    with pytest.raises(bsviz.PatternError, match=message):
        bsviz.attention(*tensors_for("torch", 3, 40), **{"p": STREAMING} | options)
