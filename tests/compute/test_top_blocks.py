"""`top_blocks` against a choice made one list at a time."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bsviz
from bsviz.compute import top_blocks
from pair_reference import random_inputs
from tensors import GPU, device_for


def expected_blocks(queries, keys, first, block_size, count, causal):
    """Takes one list's queries, [heads, tokens, size], whose first is at position `first`."""
    means = [each.mean(0) for each in keys.split(block_size)]
    own = range(first // block_size, (first + queries.shape[1] - 1) // block_size + 1)
    query = queries[:, 0].mean(0) if causal else queries.mean((0, 1))
    others = [n for n in range(own[0] if causal else len(means)) if n not in own]
    others.sort(key=lambda block: -float(query @ means[block]))
    return set(own), set(others[: max(0, count - len(own))])


@pytest.mark.parametrize("backend", ["torch", GPU])
@settings(max_examples=60)
@given(data=st.data())
def test_it_keeps_the_own_blocks_and_then_the_best(backend, data):
    key_len, block_size = data.draw(st.integers(1, 60)), data.draw(st.sampled_from([1, 4, 7]))
    query_block, causal = data.draw(st.sampled_from([1, 3, block_size])), data.draw(st.booleans())
    query_len, count = data.draw(st.integers(1, key_len)), data.draw(st.integers(3, 9))
    starts = [0, key_len - query_len]
    q, k, _ = random_inputs(2, 4, 2, query_len, key_len, (8, 8), torch.float64, device_for(backend))
    placement = {"query_block": query_block, "query_start": torch.tensor(starts, device=q.device)}
    found = bsviz.top_blocks(q, k, block_size, count, causal=causal, **placement)
    assert (found.shape, found.dtype) == ((2, 2, -(-query_len // query_block), count), torch.int32)
    for sample, head in ((0, 0), (1, 1)):
        lists = q[sample, 2 * head : 2 * head + 2].cpu().split(query_block, 1)
        for nth, queries in enumerate(lists):
            first = starts[sample] + nth * query_block
            own, best = expected_blocks(
                queries, k[sample, head].cpu(), first, block_size, count, causal
            )
            used = [block for block in found[sample, head, nth].tolist() if block != -1]
            assert len(used) == min(count, len(own | best))
            assert used[: len(own)] == sorted(own)[:count]
            assert set(used[len(own) :]) == best


@pytest.mark.parametrize("query_block", [1, 8, 12])
def test_a_causal_list_ignores_every_token_after_its_first_query(query_block):
    q, k, _ = random_inputs(1, 2, 1, 96, 96, (8, 8), torch.float32, "cpu")
    before = bsviz.top_blocks(q, k, 8, 4, query_block=query_block, causal=True)
    q[:, :, 73:] = k[:, :, 73:] = torch.nan
    after = bsviz.top_blocks(q, k, 8, 4, query_block=query_block, causal=True)
    assert torch.equal(before[:, :, : 72 // query_block + 1], after[:, :, : 72 // query_block + 1])


def test_scoring_a_few_lists_at_a_time_changes_nothing(monkeypatch):
    q, k, _ = random_inputs(2, 2, 1, 50, 50, (8, 8), torch.bfloat16, "cpu")
    whole = bsviz.top_blocks(q, k, 4, 3, query_block=1)
    monkeypatch.setattr(top_blocks, "_SCORES_AT_A_TIME", 100)
    assert torch.equal(bsviz.top_blocks(q, k, 4, 3, query_block=1), whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 0}, "count must be a whole number"),
        ({"count": 1, "block_size": 1, "query_block": 2}, "count is 1, but the 2 queries"),
        ({"query_start": None}, "have 2 and 9.*query_start"),
        ({"query_start": -1}, "query_start must be from 0"),
        ({"k": torch.zeros(1, 1, 9, 5)}, "q and k must agree in batch and head size"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(change, message):
    arguments = {"q": torch.zeros(1, 1, 2, 4), "k": torch.zeros(1, 1, 9, 4), "block_size": 4}
    with pytest.raises(bsviz.PatternError, match=message):
        bsviz.top_blocks(**arguments | {"count": 2, "query_start": 7} | change)


def test_the_first_query_keeps_its_block_when_the_queries_straddle_two():
    q, k, _ = random_inputs(1, 1, 1, 16, 32, (8, 8), torch.float32, "cpu")
    assert bsviz.top_blocks(q, k, 16, 1, causal=True, query_start=8).item() == 0
