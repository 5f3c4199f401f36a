import numpy as np
import pytest
import torch

import bsviz
from bsviz.quality import adaptive, selection, top_k
from specs import make, window


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("seq_len", "per_row"), [(100, 3), (64, 1), (20, 9), (1, 1)])
def test_budgets_are_equal_and_the_patterns_run_as_they_were_scored(seq_len, per_row, causal):
    own = make(seq_len, 8, window(0), causal=causal)
    *outcomes, _ = adaptive.on_clusters(own, per_row, 0, False).outcomes
    assert {each.active_blocks for each in outcomes} == {
        selection.Budget(seq_len, 8, causal, per_row).total
    }
    q, k, v = (torch.tensor(x)[None, None] for x in adaptive.clustered_inputs(seq_len, False, 0))
    dense = bsviz.attention(q, k, v, own.replace(rules=[{"type": "dense"}]), scale=1)
    for each in outcomes:
        saved = bsviz.Pattern.from_dict(each.selection.pattern.to_dict())
        order = (saved.metadata or {}).get("token_order", list(range(seq_len)))
        output = bsviz.attention(*(x[:, :, order] for x in (q, k, v)), saved, scale=1)[
            :, :, np.argsort(order)
        ]
        torch.testing.assert_close(output, bsviz.attention(q, k, v, each.in_text_order, scale=1))
        assert each.is_dense == (bsviz.work(each.in_text_order).density == 1)
        assert each.operator_change == pytest.approx(
            float((output - dense).norm() / dense.norm()), abs=1e-9
        )


def test_each_method_wins_where_it_should():
    def mass(in_passages):
        found = adaptive.on_clusters(make(512, 16), 4, 0, in_passages).outcomes
        return {each.name.split()[0].lower(): each.mass_kept for each in reversed(found)}

    passages, shuffled = mass(True), mass(False)
    assert passages["best"] >= passages["top-k"] > passages["window"] + 0.1
    assert shuffled["k-means"] > shuffled["lsh"] > shuffled["window"]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("per_row", [1, 2, 3, 20])
@pytest.mark.parametrize("name", [selection.TOP_K, selection.TOP_K_AND_SINK])
def test_top_k_keeps_the_own_block_and_those_with_the_best_mean_key(name, per_row, causal):
    q, k, _ = (each.reshape(12, 8, -1) for each in adaptive.clustered_inputs(96, True, 0))
    scores = (q[:, 0] if causal else q.mean(1)) @ k.mean(1).T + 1e9 * np.eye(12)
    scores[:, 0] += 1e6 * (name == selection.TOP_K_AND_SINK)
    possible = np.tri(12, k=0 if causal else 12, dtype=bool)
    ranks = np.where(possible, -scores, np.inf).argsort().argsort()
    outcomes = adaptive.on_clusters(make(96, 8, causal=causal), per_row, 0, True).outcomes
    (found,) = (each for each in outcomes if each.name == name)
    assert np.array_equal(found.selection.pattern.block_mask(), (ranks < per_row) & possible)


def test_the_cost_is_measured_at_a_limited_length_and_only_for_a_right_result(monkeypatch):
    monkeypatch.setattr(top_k, "_MAX_TIMED_TOKENS", {"cpu": 100, "cuda": 100})
    budget = selection.Budget(10**6, 128, True, 2)
    cost = top_k.measure_cost(budget)
    assert cost.budget == selection.Budget(100, 128, True, 2)
    assert (cost.choosing.name, cost.attending.name) == ("top_blocks", "selected_attention")
    monkeypatch.setattr(top_k, "selected_attention", lambda q, k, v, *rest, **options: v)
    with pytest.raises(bsviz.PatternError, match="did not match"):
        top_k.measure_cost(budget)


def test_the_fixed_patterns_match_their_names():
    found = {
        each.name: each.selection.pattern
        for each in adaptive.on_clusters(make(64, 8, causal=True), 3, 0, True).outcomes
    }
    sink = {"type": "global", "positions": [0]}
    for name, rules in {"Window": [window(2)], "Window and sink": [window(1), sink]}.items():
        assert np.array_equal(
            found[name].token_mask(), make(64, 8, *rules, causal=True).token_mask()
        )
