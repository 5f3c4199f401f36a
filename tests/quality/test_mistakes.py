import numpy as np
import pytest
import torch
from hypothesis import given, settings

import bsviz
from bsviz.quality import mistakes
from bsviz.quality.faulty import Fault, Inputs, attend
from specs import make, patterns, window

TOY = make(17, 3, window(1))


def failed(lab, which="faulty"):
    misses = [getattr(check, which) or 0 for check in lab.checks]
    return {index for index, miss in enumerate(misses) if miss > mistakes.TOLERANCE}


@settings(max_examples=60)
@given(patterns(longest=200))
def test_the_right_column_is_the_product_s_attention_and_passes_every_check(pattern):
    toy = mistakes.toy_pattern(pattern)
    lab, inputs = mistakes.run_lab(toy, toy.seq_len - 1, ()), mistakes._inputs(toy)
    values = np.repeat(inputs.values[:, None], inputs.keys.shape[1], axis=1)
    q, k, v = (
        torch.tensor(x[: toy.seq_len])[None, None] for x in (inputs.queries, inputs.keys, values)
    )
    assert lab.right.output == pytest.approx(float(bsviz.attention(q, k, v, toy)[0, 0, -1, 0]))
    assert (failed(lab, "right"), lab.wrong_rows) == (set(), [])
    assert list(lab.orders.values()) == pytest.approx([lab.right.output] * len(lab.orders), 1e-5)


@pytest.mark.parametrize(
    ("fault", "causal", "caught_by"),
    [
        (Fault.UNNORMALISED, True, {0, 2}),
        (Fault.NO_TRIANGLE, True, {1, 2}),
        (Fault.TWICE, True, {2}),
        (Fault.EMPTY_ROW, False, {3}),
        (Fault.PADDING, False, {0, 2, 4}),
        (Fault.PADDING, True, set()),
        (Fault.NO_TRIANGLE, False, set()),
    ],
)
def test_each_bug_is_caught_by_its_check(fault, causal, caught_by):
    lab = mistakes.run_lab(TOY.replace(causal=causal), 12, (fault,))
    assert (failed(lab), failed(lab, "right")) == (caught_by, set())
    assert bool(lab.wrong_rows) == bool(caught_by)


def test_the_bugs_give_their_known_values_on_a_ramp():
    ramp = Inputs(np.zeros((64, 1)), np.zeros((64, 1)), np.arange(64.0))
    two_blocks = make(64, 16, add_blocks=[[0, 0], [0, 1]])
    assert attend(two_blocks, ramp)[0].output == pytest.approx(15.5)
    assert attend(two_blocks, ramp, [Fault.TWICE])[0].output == pytest.approx(12.8333, 1e-4)
    assert attend(two_blocks, ramp, [Fault.EMPTY_ROW])[20].output == pytest.approx(31.5)
    assert attend(two_blocks, ramp, [Fault.UNNORMALISED])[0].output == pytest.approx(7.75)


def test_without_the_triangle_the_past_moves():
    lab = mistakes.run_lab(TOY.replace(causal=True), 12, (Fault.NO_TRIANGLE,))
    assert not lab.right_moves[:14].any()
    assert np.flatnonzero(lab.faulty_moves[:14]).tolist() == [12, 13]
