from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bsviz
import oracle
from bsviz.quality import mistakes
from bsviz.quality.faulty import Fault, Inputs, attend
from bsviz.quality.hidden_bugs import Hidden, why_hidden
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
        (Fault.NO_RESCALING, False, {5}),
        (Fault.WRONG_CORNER, True, {0, 2, 6}),
        (Fault.WRONG_CORNER, False, set()),
        (Fault.POOLED_QUERY, True, set()),
        (Fault.POOLED_QUERY, False, set()),
    ],
)
def test_each_bug_is_caught_by_its_check(fault, causal, caught_by):
    lab = mistakes.run_lab(TOY.replace(causal=causal), 12, (fault,))
    assert (failed(lab), failed(lab, "right")) == (caught_by, set())
    assert bool(lab.wrong_rows) == bool(caught_by) != bool(lab.hidden)


def is_true(reason, pattern, faults):
    size = pattern.block_size
    mask, dense = oracle.token_mask(pattern), oracle.as_mask(pattern, oracle.dense_pairs(pattern))
    inputs, tokens = mistakes._inputs(pattern, faults), range(pattern.seq_len)
    choosers = [q for q in tokens if len(set(np.flatnonzero(mask[q]) // size) - {q // size}) > 1]
    if inputs.chooses_blocks:
        mask, leaky = (after_choosing(mask, size, inputs, leaks) for leaks in (False, True))
    pairs = np.argwhere(mask) // size
    match reason:
        case Hidden.DENSE:
            return np.array_equal(mask, dense)
        case Hidden.NO_MIXED_ROW:
            return all(count in (0, most) for count, most in np.c_[mask.sum(1), dense.sum(1)])
        case Hidden.NOT_CAUSAL | Hidden.NO_CAUSAL_MASK | Hidden.FUTURE_ALLOWED:
            return not pattern.causal
        case Hidden.NO_FUTURE_PAIR:
            future = np.argwhere(np.triu(oracle.token_mask(pattern.replace(causal=False)), 1))
            return not any(
                q == k and [q, k] in pairs.tolist() for q, k in (future // size).tolist()
            )
        case Hidden.ONE_BLOCK_PER_ROW:
            return all(len(set(np.flatnonzero(row) // size)) < 2 for row in mask)
        case Hidden.ZEROED_AFTERWARDS:
            return {Fault.EMPTY_ROW, Fault.UNNORMALISED} <= set(faults)
        case Hidden.NO_PADDING:
            return pattern.seq_len == pattern.blocks * size
        case Hidden.LAST_BLOCK_UNUSED:
            return pattern.blocks - 1 not in pairs[:, 1]
        case Hidden.PADDING_IN_FUTURE:
            return pattern.causal and Fault.NO_TRIANGLE not in faults
        case Hidden.MAXIMUM_NEVER_RISES:
            rows = [(np.flatnonzero(mask[q]), inputs.scores(q)) for q in tokens if mask[q].any()]
            return all(keys[s[keys].argmax()] // size == keys[0] // size for keys, s in rows)
        case Hidden.NO_KEY_LOST:
            return not np.triu(mask[inputs.cached :], 1).any()
        case Hidden.NOTHING_TO_CHOOSE:
            return not choosers
        case Hidden.NO_LATER_QUERY:
            return choosers and all((q + 1) % size == 0 or q == tokens[-1] for q in choosers)
        case Hidden.SAME_CHOICE:
            return choosers and np.array_equal(mask, leaky)
    rows = (attend(pattern, inputs, chosen) for chosen in ((), faults))
    same = all(np.allclose(a.weights, b.weights) for a, b in zip(*rows, strict=True))
    return same == (reason is Hidden.CANCELLED)


def after_choosing(mask, size, inputs, leaks):
    kept = mask.copy()
    for query, row in enumerate(kept):
        first = query - query % size
        pooled = inputs.queries[first : first + size if leaks else query + 1].mean(0)
        starts = [start for start in range(0, first, size) if row[start : start + size].any()]
        starts.sort(key=lambda start: (inputs.keys[start : start + size] @ pooled).sum())
        for start in starts[:-1]:
            row[start : start + size] = False
    return kept


@settings(max_examples=200)
@given(patterns(17, sizes=(1, 3, 4, 8)), st.sets(st.sampled_from(Fault), min_size=1, max_size=2))
def test_the_reason_that_a_pattern_hides_a_bug_is_true(pattern, faults):
    toy, faults = mistakes.toy_pattern(pattern), tuple(sorted(faults))
    if Fault.EMPTY_ROW in faults:
        toy = toy.replace(remove_blocks=[(0, key) for key in range(toy.blocks)])
    inputs = mistakes._inputs(toy, faults)
    right, faulty = ([row.output for row in attend(toy, inputs, each)] for each in ((), faults))
    if np.allclose(right, faulty, rtol=0, atol=mistakes.TOLERANCE):
        reasons = why_hidden(toy, inputs, faults)
        assert reasons
        assert all(is_true(reason, toy, faults) for reason in reasons), reasons


def test_the_suggested_query_has_a_wrong_output():
    spared = mistakes.run_lab(TOY, 0, (Fault.PADDING,))
    assert (spared.faulty.output, spared.hidden) == (spared.right.output, ())
    suggested = mistakes.run_lab(TOY, spared.query_to_try, spared.faults)
    assert suggested.faulty.output != pytest.approx(suggested.right.output)
    # With these two bugs, whichever query is chosen is emptied, so its output stays right.
    emptied = mistakes.run_lab(TOY, 0, (Fault.UNNORMALISED, Fault.EMPTY_ROW))
    assert (emptied.faulty.output, emptied.query_to_try) == (0, None)
    assert emptied.wrong_rows


def test_the_bugs_give_their_known_values_on_a_ramp():
    ramp = Inputs(np.zeros((64, 1)), np.zeros((64, 1)), np.arange(64.0))
    two_blocks = make(64, 16, add_blocks=[[0, 0], [0, 1]])
    assert attend(two_blocks, ramp)[0].output == pytest.approx(15.5)
    assert attend(two_blocks, ramp, [Fault.TWICE])[0].output == pytest.approx(12.8333, 1e-4)
    assert attend(two_blocks, ramp, [Fault.EMPTY_ROW])[20].output == pytest.approx(31.5)
    assert attend(two_blocks, ramp, [Fault.UNNORMALISED])[0].output == pytest.approx(7.75)


def test_without_the_causal_mask_a_token_changes_earlier_outputs():
    lab = mistakes.run_lab(TOY.replace(causal=True), 12, (Fault.NO_TRIANGLE,))
    assert not lab.right_moves[:14].any()
    assert np.flatnonzero(lab.faulty_moves[:14]).tolist() == [12, 13]


WIDE = make(17, 3, window(5), causal=True)


def test_the_forgotten_rescaling_is_that_of_the_kernel_s_loop():
    # The second key scores ln 3 more, so the weights are 1 : 3, and 1 : 1 without rescaling.
    two_keys = Inputs(np.ones((2, 1)), np.log([[1], [3]]), np.array([0.0, 4.0]))
    both = make(2, 1, window(1))
    assert attend(both, two_keys)[0].output == pytest.approx(3)
    assert attend(both, two_keys, [Fault.NO_RESCALING])[0].output == pytest.approx(2)
    lab = mistakes.run_lab(WIDE, 16, (Fault.NO_RESCALING,))
    assert lab.faulty.output != pytest.approx(lab.right.output)
    assert lab.unrescaled_orders[0] == pytest.approx(lab.faulty.output, 1e-5)
    too_large = np.exp(lab.faulty.maxima.max() - lab.faulty.maxima).repeat(3)
    assert lab.faulty.terms == pytest.approx(lab.right.terms * too_large)


def test_the_wrong_corner_is_what_pytorch_s_is_causal_gives_for_few_queries():
    inputs, lab = mistakes._inputs(WIDE), mistakes.run_lab(WIDE, 13, (Fault.WRONG_CORNER,))
    q, k, v = map(torch.tensor, (inputs.queries[12:], inputs.keys[:17], inputs.values[:17, None]))
    top_left = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    outputs = [row.output for row in attend(WIDE, inputs, lab.faults)]
    assert outputs[12:] == pytest.approx(top_left[:, 0].tolist())
    assert lab.wrong_rows == [12, 13, 14, 15, 16]
    assert (lab.decoding.faulty[1].sum(), lab.decoding.right[1].sum()) == (2, 14)


def test_the_right_decoding_step_and_the_right_choice_are_the_library_s():
    def right_outputs(inputs):
        return [row.output for row in attend(WIDE, inputs)]

    inputs = mistakes._inputs(WIDE)
    arrays = inputs.queries, inputs.keys[:17], inputs.values[:17, None]
    q, k, v = (torch.tensor(each)[None, None] for each in arrays)
    decoded = bsviz.attention(q[:, :, inputs.cached :], k, v, WIDE, query_start=inputs.cached)
    assert decoded.flatten().tolist() == pytest.approx(right_outputs(inputs)[inputs.cached :])

    choices = [mistakes._choices(WIDE, inputs, query)[0].best for query in range(17)]
    blocks = torch.tensor(
        [[[[at // 3, -1 if best is None else best] for at, best in enumerate(choices)]]]
    )
    chosen = bsviz.selected_attention(q, k, v, blocks, 3, query_block=1, causal=True)
    assert chosen.flatten().tolist() == pytest.approx(
        right_outputs(replace(inputs, chooses_blocks=True))
    )


def test_a_pooled_query_leaks_although_it_reads_no_later_key():
    lab = mistakes.run_lab(WIDE, 12, (Fault.POOLED_QUERY,))
    assert (failed(lab), failed(lab, "right")) == ({1}, set())
    assert lab.wrong_rows
    assert not {2, 5, 8, 11, 14, 16} & set(lab.wrong_rows)
    assert not lab.right_moves[:14].any()
    assert lab.faulty_moves[12] > 0
    inputs = mistakes._inputs(WIDE, lab.faults)
    for leaks, row, choice in zip((False, True), (lab.right, lab.faulty), lab.choices, strict=True):
        expected = after_choosing(WIDE.token_mask(), 3, inputs, leaks)[12]
        assert row.counts[:17].tolist() == expected.tolist()
        assert set(np.flatnonzero(row.counts) // 3) == {choice.best, 4}
