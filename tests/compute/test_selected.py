"""`selected_attention` against a float64 reference of token pairs."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings

import bsviz
from option_cases import check_chosen_case, chosen_cases
from pair_reference import assert_close, assert_matches, chosen_mask, random_inputs
from tensors import device_for, every_backend


def tensors_for(backend, query_len, key_len, heads=2, key_heads=1):
    shape = 1, heads, key_heads, query_len, key_len
    return random_inputs(*shape, (16, 16), torch.float32, device_for(backend))


def check(backend, tensors, blocks, block_size, **placement):
    blocks = torch.as_tensor(blocks, device=tensors[0].device)
    call = partial(
        bsviz.selected_attention, blocks=blocks, block_size=block_size, backend=backend, **placement
    )
    mask = chosen_mask(blocks, block_size, *tensors[:2], **placement)
    assert_matches(call, tensors, mask, return_lse=True)


@pytest.mark.parametrize(
    ("backend", "examples"),
    [("torch", 300), ("interpreter", 20)],
)
def test_any_choice_of_blocks_matches_the_reference(backend, examples):
    @settings(max_examples=examples)
    @given(chosen_cases(45, block_sizes=(3, 16, 24, 40), query_blocks=(None, 1, 5, 16, 100)))
    def check_one(case):
        check_chosen_case(case, backend)

    check_one()


def test_whole_tiles_run_on_a_schedule_that_the_device_builds():
    @settings(max_examples=5)
    @given(
        chosen_cases(300, (64, 128), query_blocks=(None, 64, 192), groups=(1, 2), placed=(False,))
    )
    def check_one(case):
        check_chosen_case(case, "interpreter")

    check_one()


@every_backend
@pytest.mark.parametrize(("query_block", "tokens"), [(None, 1300), (16, 600)])
def test_a_block_that_every_query_chooses(backend, query_block, tokens):
    """Its gradient is computed in several parts, which are then added."""
    lists = -(-tokens // (query_block or 64))
    own = torch.arange(lists) * (query_block or 64) // 64
    blocks = torch.stack([own, own * 0], 1)[None, None]
    tensors = tensors_for(backend, tokens, tokens)
    check(backend, tensors, blocks, 64, query_block=query_block, causal=True)


@every_backend
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("block_size", [16, 64])
def test_no_number_reads_outside_the_keys(backend, dtype, block_size):
    limits = torch.iinfo(dtype)
    wrong = [limits.min, limits.max, -1, limits.max // 64 + 1, min(2**32, limits.max), 2]
    blocks = torch.tensor([[[[*wrong, 1], [*wrong, -1]]]], dtype=dtype)
    check(backend, tensors_for(backend, 2 * block_size, 2 * block_size), blocks, block_size)


@every_backend
@pytest.mark.parametrize("slots", [150, 600])
def test_many_slots(backend, slots):
    blocks = torch.randint(-9, 50, (1, 1, 1, slots), generator=torch.Generator().manual_seed(0))
    tensors = tensors_for(backend, 1, 90)
    check(backend, tensors, blocks * 3, 2, causal=True, query_start=70)


@every_backend
@pytest.mark.parametrize("heads", [7, 71])
def test_any_number_of_query_heads_per_key_head(backend, heads):
    tensors = tensors_for(backend, 2, 40, heads)
    check(backend, tensors, [[[[2, 0], [1, 2]]]], 16, query_block=1, causal=True, query_start=35)


def choose_and_attend(q, k, v, backend, **placement):
    blocks = bsviz.top_blocks(q, k, 8, 3, causal=True, **placement)
    return bsviz.selected_attention(q, k, v, blocks, 8, causal=True, backend=backend, **placement)


@every_backend
def test_decoding_step_by_step_equals_one_full_pass(backend):
    q, k, v = tensors_for(backend, 50, 50)
    full = choose_and_attend(q, k, v, "torch", query_block=1)
    for token in range(0, 50, 7):
        cache = [each.clone() for each in (k, v)]
        for each in cache:
            each[:, :, token + 1 :] = torch.nan
        start = torch.tensor([token], device=q.device)
        step = choose_and_attend(q[:, :, token, None], *cache, backend, query_start=start)
        assert_close("step", step, full[:, :, token, None], torch.float32)


@every_backend
@pytest.mark.parametrize("query_block", [None, 1, 20])
def test_a_later_token_never_changes_an_earlier_output(backend, query_block):
    tensors = tensors_for(backend, 70, 70)
    changed = [torch.cat([each[:, :, :43], 50 * each[:, :, 43:].flip(3)], 2) for each in tensors]
    before, after = (
        choose_and_attend(*each, backend, query_block=query_block) for each in (tensors, changed)
    )
    assert torch.equal(before[:, :, :43], after[:, :, :43])
    assert not torch.equal(before[:, :, 43], after[:, :, 43])


def test_no_slots_leave_only_the_sink():
    q, k, v = tensors_for("torch", 5, 5)
    sinks, blocks = torch.tensor([0.5, 2.0]), torch.zeros(1, 1, 1, 0, dtype=torch.int32)
    output, lse = bsviz.selected_attention(q, k, v, blocks, 8, sinks=sinks, return_lse=True)
    assert not output.any()
    assert torch.equal(lse, sinks[:, None].expand(1, 2, 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks": [[[[0]]]]}, "blocks must be an int32 or int64 tensor.*not list"),
        ({"blocks": torch.zeros(1, 1, 2, 3)}, "blocks must be an int32.*float32"),
        ({"blocks": torch.zeros(1, 2, 3, dtype=torch.int32)}, r"blocks must be.*\[1, 2, 3\]"),
        (
            {"blocks": torch.zeros(1, 1, 2, 3, dtype=torch.int32, device="meta")},
            "blocks is on meta",
        ),
        ({"blocks": torch.zeros(1, 3, 2, 3, dtype=torch.int32)}, r"need \[1, 1 or 2, 2, slots\]"),
        (
            {"query_block": 1},
            r"blocks has shape.*12 queries with query_block 1 need \[1, 1 or 2, 12",
        ),
        ({"query_block": 0}, "query_block must be a whole number"),
        ({"block_size": 8.0}, "block_size must be a whole number"),
        ({"causal": 1}, "causal must be True or False"),
        ({"causal": True}, "have 12 and 40.*query_start"),
        ({"causal": True, "query_start": -3}, "query_start must be from 0"),
        ({"backend": "cuda"}, "backend is 'cuda'"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(change, message):
    arguments = {"blocks": torch.zeros(1, 1, 2, 3, dtype=torch.int32), "block_size": 8} | change
    with pytest.raises(bsviz.PatternError, match=message):
        bsviz.selected_attention(*tensors_for("torch", 12, 40), **arguments)


@every_backend
def test_keys_after_the_last_query_that_names_their_block_may_hold_nan(backend):
    q, k, v = tensors_for(backend, 8, 32)
    blocks = torch.tensor([1] * 4 + [0] * 4, device=q.device).view(1, 1, 8, 1)
    placement = {"query_block": 1, "causal": True, "query_start": 16}
    call = partial(
        bsviz.selected_attention, blocks=blocks, block_size=16, backend=backend, **placement
    )
    poisoned = [q, *(torch.cat([x[:, :, :20], x[:, :, 20:] * torch.nan], 2) for x in (k, v))]
    assert_matches(call, [q, k, v], chosen_mask(blocks, 16, q, k, **placement), poisoned=poisoned)


@every_backend
def test_blocks_far_longer_than_the_tensors(backend):
    check(backend, tensors_for(backend, 20, 20), [[[[1, 0]]]], 2**30, causal=True)


def test_more_listed_tiles_than_32_bits_can_index_are_refused():
    q, k, v = tensors_for("interpreter", 4096, 4096)
    blocks = torch.zeros(1, 2, 4096, 2000, dtype=torch.int32)
    with pytest.raises(bsviz.PatternError, match="the limit is 1,000,000,000"):
        bsviz.selected_attention(q, k, v, blocks, 4095, query_block=1, backend="interpreter")
