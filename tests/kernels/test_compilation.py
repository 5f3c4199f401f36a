"""Compiles for real cards with no GPU present."""

import json
import subprocess
import sys

import pytest

import compile_for

# The largest tiles of each kind: dtype, head size, block size.
CASES = ["bfloat16:128:128", "float16:64:64", "bfloat16:256:128", "float32:256:64"]


def compiled(card, cases):
    lines = subprocess.check_output([sys.executable, compile_for.__file__, card, *cases], text=True)
    return {row["case"]: row["kernels"] for row in map(json.loads, lines.splitlines())}


@pytest.mark.parametrize("card", list(compile_for.CARDS))
def test_the_chosen_tiles_fit_the_card_s_shared_memory(card):
    # Wide float32 kernels take most of the time, and are checked where memory is tightest.
    cases = CASES if card in ("T4", "RTX") else CASES[:-1]
    found = compiled(card, cases)
    assert list(found) == cases
    for case, kernels in found.items():
        for name, shared_bytes, _ in kernels:
            assert shared_bytes <= compile_for.CARDS[card].shared_bytes, (case, name)


@pytest.mark.parametrize(("card", "shape"), [("H100", "float16:64:64"), ("RTX", "float16:24:16")])
def test_a_new_pattern_length_or_head_count_compiles_nothing_new(card, shape):
    runs = ["diagonal:1024:2", "bigbird:4099:3", "window-stripes-globals:1:1", "dense:48:16"]
    first, *later = compiled(card, [f"{shape}:{run}" for run in runs]).values()
    for kernels in later:
        assert {row[2] for row in kernels} <= {row[2] for row in first}
