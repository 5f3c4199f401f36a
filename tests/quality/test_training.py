import numpy as np
import pytest
import torch

from bsviz import PatternError
from bsviz.quality import training
from specs import make, window


def test_a_model_learns_what_is_within_reach_and_nothing_beyond():
    found = training.train(make(32, 2, window(2), causal=True))
    within = found.by_hops.groups <= 2
    assert found.overall.dense[0] > 0.97
    assert found.by_hops.sparse[within].min() > 0.9
    assert found.by_hops.limit.tolist() == np.where(within, 1, 1 / 8).tolist()
    assert found.by_distance.sparse[10:25] == pytest.approx(1 / 8, abs=0.04)


def test_sparsity_costs_nothing_on_the_local_task(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 200)
    overall = training.train(make(16, 2, window(1)), "local", layers=1).overall
    assert min(overall.dense[0], overall.sparse[0]) > 0.97


def test_a_seed_gives_the_same_curve_and_leaves_the_global_state_alone(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 10)
    state, pattern = torch.get_rng_state(), make(8, 2, window(0))
    first, again, other = (training.train(pattern, seed=seed).sparse_loss for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_one_token_is_nothing_to_learn():
    with pytest.raises(PatternError, match="nothing to learn"):
        training.train(make(1, 1))
