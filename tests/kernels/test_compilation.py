"""Compiles for real cards with no GPU present."""

import json
import os
import subprocess
import sys

import pytest

import compile_for

# The largest tiles of each kind: dtype, head size, block size.
CASES = ["bfloat16:128:128", "float16:64:64", "bfloat16:256:128", "float32:256:64"]
# Compiling is slow, so the usual run has few shapes, and no A100, which compiles like the RTX.
CASES_BY_CARD = {
    "T4": ["float32:256:64"],
    "RTX": ["bfloat16:128:128"],
    "H100": [*CASES[:-1], "float16:64:128"],
    "B200": ["bfloat16:256:128"],
    "RTX50": ["float16:128:64"],
}
LIST_CASES = [("RTX", "bfloat16:128:128")]
if os.environ.get("BSVIZ_ALL_KERNELS"):
    CASES_BY_CARD |= {"T4": CASES, "A100": CASES[:-1], "RTX": CASES}
    LIST_CASES += [("T4", "float32:128:64"), ("H100", "bfloat16:256:128")]
PASSES = ["attend", "query_grad", "key_grad"]
HOPPER_KERNELS = {
    "bfloat16:128:128": PASSES,
    "float16:64:64": PASSES,
    "float16:64:128": ["attend", "key_grad"],
    "bfloat16:256:128": ["attend", "wide_key_grad"],
}
TENSOR_MEMORY_COLUMNS = 512


def compiled(card, cases):
    lines = subprocess.check_output([sys.executable, compile_for.__file__, card, *cases], text=True)
    found = {row["case"]: row["kernels"] for row in map(json.loads, lines.splitlines())}
    assert list(found) == cases
    return found


def assert_fit(card, kernels):
    for kernel in kernels:
        assert kernel["shared_bytes"] <= compile_for.CARDS[card].shared_bytes, kernel
        assert kernel["tensor_memory_columns"] <= TENSOR_MEMORY_COLUMNS, kernel


@pytest.mark.parametrize("card", list(CASES_BY_CARD))
def test_the_chosen_kernels_compile_and_fit_the_card_s_memory(card):
    for case, kernels in compiled(card, CASES_BY_CARD[card]).items():
        names = [each["name"].removeprefix("wide_") for each in kernels]
        assert [name for name in names if name != "merge_slots"] == PASSES
        on_hopper = [kernel["name"] for kernel in kernels if kernel["hopper"]]
        assert on_hopper == (HOPPER_KERNELS[case] if card == "H100" else []), case
        assert_fit(card, kernels)


def test_the_fused_backward_pass_compiles_and_fits():
    (kernels,) = compiled("H100", ["bfloat16:128:128:fused"]).values()
    names = [each["name"] for each in kernels if each["name"] != "merge_slots"]
    assert names == ["attend", "clear_sums", "fused_grad", "write_query_grads"]
    assert_fit("H100", kernels)


@pytest.mark.parametrize(("card", "case"), LIST_CASES)
def test_the_list_kernels_compile_and_fit_the_card_s_memory(card, case):
    (kernels,) = compiled(card, [f"{case}:lists"]).values()
    assert {f"{name}_lists" for name in ("clean", *PASSES)} <= {each["name"] for each in kernels}
    assert_fit(card, kernels)


@pytest.mark.parametrize(("card", "shape"), [("H100", "float16:64:64"), ("RTX", "float16:24:16")])
def test_in_the_same_tiles_a_new_pattern_length_or_head_count_compiles_nothing(card, shape):
    runs = ["diagonal:1024:2", "bigbird:4099:3", "window-stripes-globals:1:1", "dense:48:16"]
    first, *later = compiled(card, [f"{shape}:{run}" for run in runs]).values()
    for kernels in later:
        assert {each["hash"] for each in kernels} <= {each["hash"] for each in first}
