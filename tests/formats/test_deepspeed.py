import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsviz
from bsviz.formats import read
from bsviz.formats.reading import Request
from specs import drawn


def reading(section, blocks=8, heads=None):
    text = section if isinstance(section, str) else json.dumps({"sparse_attention": section})
    return read(text.encode(), "ds.json", Request({"seq_len": 16 * blocks}, heads=heads))


@pytest.mark.parametrize(
    "text",
    [
        '{"mode": "fixed", "num_random_blocks": 9}',
        '{"train_batch_size": 8, "sparse_attention": {}}',
        '"sparse_attention": {"mode": "fixed", "global_block_end_indices": None},',
    ],
)
def test_the_defaults_give_40_of_64_blocks(text, tmp_path):
    (tmp_path / "ds.json").write_text(text)
    assert bsviz.load(tmp_path / "ds.json", seq_len=128).block_mask().sum() == 40


@pytest.mark.parametrize(
    ("section", "picture"),
    [
        ({"mode": "dense"}, "##### ##### ##### ##### #####"),
        ({"mode": "bigbird"}, "##### ###.. ####. #.### #..##"),
        (
            {
                "mode": "bslongformer",
                "num_sliding_window_blocks": 1,
                "global_block_indices": [1, 9],
            },
            "##... ##### .##.. .#.#. .#..#",
        ),
        ({"mode": "variable", "local_window_blocks": [1, 2]}, "#.... ###.. ###.. #..## #..##"),
        (
            {"mode": "variable", "local_window_blocks": [1], "global_block_indices": [3]}
            | {"global_block_end_indices": [99], "horizontal_global_attention": True},
            "#..## .#.## ..### ##### #####",
        ),
    ],
)
def test_each_mode(section, picture):
    assert drawn(reading(section, 5).pattern().block_mask()) == picture


@given(st.integers(2, 20), st.integers(1, 2), st.integers(1, 3), st.booleans())
def test_fixed_mode_for_each_head(blocks, width, kinds, horizontal):
    local = 3 * width
    section = {"num_local_blocks": local, "num_global_blocks": width}
    section |= {"different_layout_per_head": True, "num_different_global_patterns": kinds}
    (heads,) = reading(
        section | {"horizontal_global_attention": horizontal}, blocks, 4
    ).stack.layers
    assert len(heads) == 4
    for head, pattern in enumerate(heads):
        expected = np.equal.outer(*[np.arange(blocks) // local] * 2)
        for window_start in range(0, blocks, local):
            first = min(window_start + local - (1 + head % kinds) * width, blocks - width)
            expected[:, first : first + width] = True
            expected[first : first + width] |= horizontal
        assert np.array_equal(pattern.block_mask(), expected)


def test_what_cannot_be_taken_over_exactly_is_said():
    causal = reading({"attention": "unidirectional"})
    assert causal.pattern().causal
    assert "read as causal" in causal.notes[0]
    section = {"mode": "bigbird", "attention": "unidirectional", "num_random_blocks": 1}
    ignored = reading(section | {"different_layout_per_head": True}, heads=2)
    assert not ignored.pattern(head=0).causal
    assert not ignored.is_single
    assert ["ignores" in ignored.notes[0], "no seed" in ignored.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"mode": "sliding"}, "mode must be 'dense', 'fixed'"),
        ({"num_local_block": 4}, 'did you mean "num_local_blocks"'),
        ({"block": True}, "block must be a whole number"),
        ({"num_global_blocks": 3}, "must divide num_local_blocks"),
        ({"different_layout_per_head": True, "num_different_global_patterns": 2}, "give --heads"),
        ({"mode": "variable", "global_block_end_indices": [0]}, "a greater entry"),
        ('{"train_batch_size": 8}', 'no "sparse_attention" section'),
    ],
)
def test_a_broken_config_names_its_cause(section, message):
    with pytest.raises(bsviz.PatternError, match=re.escape(message)):
        reading(section)


def test_a_config_needs_a_length():
    with pytest.raises(bsviz.PatternError, match="holds no length"):
        read(b'{"mode": "fixed"}', "ds.json")
