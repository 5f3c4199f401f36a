import numpy as np
import pytest
from hypothesis import given, settings

import oracle
from bsviz.pattern.hashing import pair_hash
from specs import drawn, make, patterns, window

BY_HAND = [
    ({"type": "dense"}, "##### ##### ##### ##### #####"),
    (window(1), "##... ###.. .###. ..### ...##"),
    (window(1, dilation=2), "#.#.. .#.#. #.#.# .#.#. ..#.#"),
    ({"type": "columns", "stride": 3, "offset": 2, "width": 2}, "#.##. #.##. #.##. #.##. #.##."),
    ({"type": "diagonals", "stride": 3}, "#..#. .#..# ..#.. #..#. .#..#"),
    ({"type": "global", "positions": [-1, 5, -6]}, "....# ....# ....# ....# #####"),
    ({"type": "global", "positions": [1], "direction": "rows"}, "..... ##### ..... ..... ....."),
    ({"type": "global", "positions": [0], "direction": "columns"}, "#.... #.... #.... #.... #...."),
    ({"type": "chunks", "size": 2, "shift": 1}, "#.... .##.. .##.. ...## ...##"),
    ({"type": "powers"}, "###.# ####. ##### .#### #.###"),
    ({"type": "butterfly"}, "###.# ##.#. #.##. .###. #...#"),
    ({"type": "prefix", "size": 2}, "##... ##... ###.. ####. #####"),
    ({"type": "neighborhood", "width": 3, "radius": 1}, "##.## ##### .##.# ##.## #####"),
]


@pytest.mark.parametrize(("rule", "picture"), BY_HAND)
def test_a_rule_gives_its_matrix_in_both_units(rule, picture):
    assert drawn(make(5, 2, rule | {"unit": "tokens"}).token_mask()) == picture
    assert drawn(make(14, 3, rule | {"unit": "blocks"}).block_mask()) == picture


def test_causality_is_between_tokens_and_documents_do_not_mix():
    pattern = make(5, 2, {"type": "dense"}, causal=True, documents=[3, 2])
    assert drawn(pattern.token_mask()) == "#.... ##... ###.. ...#. ...##"


def test_a_removed_block_wins_over_rules_and_added_blocks():
    pattern = make(3, 1, window(0), add_blocks=[[0, 2], [2, 0]], remove_blocks=[[0, 2], [1, 1]])
    assert drawn(pattern.token_mask()) == "#.. ... #.#"


@settings(max_examples=300)
@given(patterns(longest=40))
def test_the_token_mask_follows_the_definitions(pattern):
    assert np.array_equal(pattern.token_mask(), oracle.token_mask(pattern))


def test_the_largest_numbers_do_not_overflow():
    most = 2**30
    rules = [
        window(most, "tokens", dilation=most),
        {"type": "columns", "unit": "tokens", "stride": most, "offset": -most},
        {"type": "global", "unit": "tokens", "positions": [10**30, -(10**30)]},
    ]
    assert drawn(make(3, 2, *rules).token_mask()) == "#.. ##. #.#"
    assert drawn(make(3, 2, *rules).block_mask()) == "#. ##"


@pytest.mark.parametrize(
    ("seed", "query", "key", "expected"),
    [
        (0, 0, 0, 0x3AA1186C),
        (0, 0, 1, 0xC7CEB08C),
        (0, 1, 0, 0x54E055C9),
        (7, 40, 7, 0x5B937E00),
        (1099511627777, 8191, 4095, 0xE193F796),
    ],
)
def test_the_documented_hash_vectors(seed, query, key, expected):
    assert pair_hash(seed, np.array([query]), np.array([key])) == [expected]
    assert oracle.pair_hash(seed, query, key) == expected


def test_scatter_has_its_density_in_every_row_and_column():
    mask = make(2048, 64, {"type": "scatter", "density": 0.25}).token_mask()
    assert mask.mean() == pytest.approx(0.25, abs=0.001)
    assert abs(mask.mean(0) - 0.25).max() < 0.05
    assert abs(mask.mean(1) - 0.25).max() < 0.05
