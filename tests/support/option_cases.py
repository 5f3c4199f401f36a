"""Hypothesis strategies for whole attention calls, and the checks of those calls."""

from functools import partial

import torch
from hypothesis import strategies as st

import bsviz
from pair_reference import assert_matches, chosen_mask, pattern_mask, random_inputs
from specs import patterns
from tensors import device_for


@st.composite
def _shared_fields(draw, longest, groups):
    key_len = draw(st.integers(longest // 3, longest) | st.integers(1, longest))
    key_heads = draw(st.integers(1, 2))
    return {
        "batch": draw(st.integers(1, 2)),
        "heads": key_heads * draw(st.sampled_from(groups)),
        "key_heads": key_heads,
        "query_len": key_len,
        "key_len": key_len,
        "sizes": draw(st.sampled_from([(16, 16), (16, 16), (24, 8), (16, 32)])),
        "has_sinks": draw(st.booleans()),
        "softcap": draw(st.sampled_from([None, 1.5])),
        "return_lse": draw(st.booleans()),
        "query_start": None,
    }


def _draw_queries(draw, case, end):
    """Gives the case a few queries or many, which start so that they stay before `end`."""
    case["query_len"] = draw(st.integers(1, min(3, end)) | st.integers(1, end))
    starts = st.integers(0, end - case["query_len"]) | st.just(end - case["query_len"])
    case["query_start"] = draw(
        starts | st.lists(starts, min_size=case["batch"], max_size=case["batch"])
    )


@st.composite
def pattern_cases(draw, longest, sizes, groups=(1, 2, 3), placed=(False, True, True)):
    case = draw(_shared_fields(longest, groups)) | {"spans": None}
    seq_len = key_len = case["key_len"]
    if draw(st.sampled_from(placed)):
        seq_len = draw(st.just(key_len) | st.integers(1, longest))
        has_spans = draw(st.booleans())
        if has_spans:
            case["spans"] = []
            for _ in range(case["batch"]):
                start = draw(st.integers(0, key_len // 3) | st.integers(0, key_len))
                most = min(seq_len, key_len - start)
                case["spans"].append([start, start + most - draw(st.integers(0, most))])
        if not has_spans or draw(st.booleans()):
            _draw_queries(draw, case, key_len if has_spans else seq_len)
    one = st.sampled_from(
        draw(st.lists(patterns(sizes=sizes, seq_len=seq_len), min_size=1, max_size=3))
    )
    by_head = st.lists(one, min_size=case["heads"], max_size=case["heads"])
    by_sample = st.lists(
        by_head | one.map(lambda p: [p]), min_size=case["batch"], max_size=case["batch"]
    )
    return case | {"p": draw(one | by_head | by_sample)}


@st.composite
def chosen_cases(draw, longest, block_sizes, query_blocks, groups=(1, 2, 3), placed=(False, True)):
    case = draw(_shared_fields(longest, groups))
    if draw(st.sampled_from(placed)):
        _draw_queries(draw, case, case["key_len"])
    return case | {
        "block_size": draw(st.sampled_from(block_sizes)),
        "query_block": draw(st.sampled_from(query_blocks)),
        "causal": draw(st.booleans()),
        "list_heads": draw(st.sampled_from([case["key_heads"], case["heads"]])),
        "slots": draw(st.integers(1, 6)),
        "index_dtype": draw(st.sampled_from([torch.int32, torch.int64])),
        "seed": draw(st.integers(0, 1000)),
    }


def _inputs(case, backend, dtype):
    device = device_for(backend)
    shape = [
        case[name] for name in ("batch", "heads", "key_heads", "query_len", "key_len", "sizes")
    ]
    sinks = torch.linspace(-1, 2, case["heads"], device=device) if case["has_sinks"] else None
    options = {"sinks": sinks, "softcap": case["softcap"], "return_lse": case["return_lse"]}
    start = case["query_start"]
    start = torch.tensor(start, device=device) if isinstance(start, list) else start
    return random_inputs(*shape, dtype, device), start, options


def _with_nan_in_unread_keys(tensors, mask):
    q, k, v = tensors
    is_unread = ~mask.any(2).unflatten(1, (k.shape[1], -1)).any(2)[..., None]
    return [q, k.masked_fill(is_unread, torch.nan), v.masked_fill(is_unread, torch.nan)]


def check_pattern_case(case, backend, dtype=torch.float32):
    tensors, start, options = _inputs(case, backend, dtype)
    q, k, _ = tensors
    spans = case["spans"] and torch.tensor(case["spans"], dtype=torch.int32, device=q.device)
    mask, poisoned = pattern_mask(case["p"], q, k, start, spans), None
    if start is not None or spans is not None:
        poisoned = _with_nan_in_unread_keys(tensors, mask)
    if spans is not None:
        index = torch.arange(q.shape[2], device=q.device) + torch.as_tensor(
            start if start is not None else 0, device=q.device
        ).view(-1, 1)
        is_outside = (index < spans[:, :1]) | (index >= spans[:, 1:])
        poisoned[0] = q.masked_fill(is_outside[:, None, :, None], torch.nan)
    call = partial(bsviz.attention, p=case["p"], backend=backend, query_start=start, spans=spans)
    assert_matches(call, tensors, mask, poisoned=poisoned, **options)


def check_chosen_case(case, backend, dtype=torch.float32):
    tensors, start, options = _inputs(case, backend, dtype)
    q, k, _ = tensors
    block_size, query_block = case["block_size"], case["query_block"]
    shape = (
        case["batch"],
        case["list_heads"],
        -(-q.shape[2] // (query_block or block_size)),
        case["slots"],
    )
    # Among these numbers are repeats, and unused slots at both ends of the range.
    generator, count = torch.Generator().manual_seed(case["seed"]), -(-k.shape[2] // block_size)
    blocks = torch.randint(-1, count + 1, shape, generator=generator).to(
        q.device, case["index_dtype"]
    )
    placement = {"query_block": query_block, "causal": case["causal"], "query_start": start}
    call = partial(
        bsviz.selected_attention, blocks=blocks, block_size=block_size, backend=backend, **placement
    )
    assert_matches(call, tensors, chosen_mask(blocks, block_size, q, k, **placement), **options)
