import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsviz
import oracle
from bsviz.analysis import paths
from bsviz.analysis import reach as reach_module
from bsviz.analysis.hop_map import NO_PAIR, UNREACHABLE, hop_map
from specs import make, patterns, window

SINK = {"type": "global", "positions": [0]}


def brute_force(pattern):
    hops = oracle.hops(pattern.token_mask())
    return np.array([hops[i, j] for i, j in oracle.dense_pairs(pattern) if i != j], int)


@settings(max_examples=400)
@given(patterns(longest=60) | patterns(longest=60, units=("blocks",)))
def test_reach_matches_brute_force(pattern):
    hops, found = brute_force(pattern), bsviz.reach(pattern)
    assert found.hops_exact
    assert found.unreachable_pairs == (hops == 0).sum()
    assert found.diameter == (hops.max(initial=0) if hops.all() else None)
    assert found.mean_hops == (pytest.approx(hops[hops > 0].mean()) if hops.any() else None)


@settings(max_examples=200)
@given(patterns(longest=60))
def test_the_block_graph_never_overstates_the_diameter(pattern):
    exact = bsviz.reach(pattern)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reach_module, "MAX_EXACT_TOKENS", 0)
        bound = bsviz.reach(pattern).diameter_lower_bound
    assert exact.diameter is None or bound <= exact.diameter


@given(st.integers(1, 140), st.floats(0, 0.3), st.integers(0, 99))
def test_both_searches_agree(count, density, seed):
    edges = np.random.default_rng(seed).random((count, count)) < density**2
    by_levels = paths._level_by_level(edges, paths._Runs(edges), lambda level: None)
    assert np.array_equal(by_levels, paths._source_by_source(edges, lambda share: None))


@pytest.mark.parametrize(
    ("pattern", "diameter"),
    [
        (make(8192, 64, window(8), causal=True), 16),
        (make(8192, 64, window(8), SINK, causal=True), 16),
        (make(8192, 64, window(4)), 32),
        (make(8192, 64, window(4), SINK), 2),
        (make(1024, 64, window(31, "tokens"), causal=True), 33),
        (make(4096, 64, {"type": "butterfly"}), 6),
        (make(1, 64), 0),
        (make(128, 64, add_blocks=[[0, 1], [1, 0]]), 2),
        (make(128, 64, window(0)), None),
    ],
)
def test_known_diameters(pattern, diameter):
    assert bsviz.reach(pattern).diameter == diameter


def test_a_dilated_window_cuts_off_half_the_pairs_though_its_blocks_connect():
    dilated = window(40, "tokens", dilation=2)
    assert bsviz.reach(make(512, 64, dilated)).unreachable_pairs == 512 * 256
    long = bsviz.reach(make(16_384, 64, dilated))
    assert (long.diameter, long.unreachable_pairs, long.mean_hops) == (None, None, None)
    assert (long.hops_exact, long.diameter_lower_bound) == (False, 128)


def test_the_drawn_map_keeps_the_worst_pair_of_each_cell():
    found = hop_map(make(512, 1, window(1), causal=True, remove_blocks=[[511, 510]]))
    assert (found.tokens_per_cell, found.worst.shape) == (2, (256, 256))
    assert found.worst[[0, 3, 0, 255], [0, 0, 3, 0]].tolist() == [1, 7, NO_PAIR, UNREACHABLE]
    assert found.share_within(1) == 510 / (512 * 511 // 2)


def test_the_bound_sees_pairs_inside_a_block():
    pattern = make(8256, 64, documents=[32] * 258)
    assert bsviz.reach(pattern).diameter_lower_bound is None
    assert bsviz.reach(pattern.replace(rules=[window(0)])).diameter_lower_bound == 1


@pytest.mark.parametrize("function", [bsviz.work, bsviz.reach])
def test_a_spec_in_place_of_a_pattern_is_named(function):
    with pytest.raises(bsviz.PatternError, match="not dict"):
        function({"seq_len": 8})
