"""Computes one query row of a toy pattern with and without bugs, and runs checks that find them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bsviz.pattern import Pattern
from bsviz.pattern.editing.downscaling import downscale
from bsviz.pattern.indices import Mask, positions
from bsviz.progress import Report, silent
from bsviz.quality.block_choice import Choice, choose
from bsviz.quality.faulty import Fault, Floats, Inputs, Row, attend, in_block_order, masks
from bsviz.quality.hidden_bugs import Hidden, why_hidden

# The last block is one token short, so that the padding bug has an effect.
TOKENS, BLOCKS = 17, 6
TOLERANCE = 1e-6
_HEAD_SIZE, _MAX_ORDERS = 4, 720

Outputs = Callable[[Inputs], Floats]
Orders = dict[tuple[int, ...], float]


@dataclass(frozen=True)
class Check:
    title: str
    right: float | None
    faulty: float | None
    """The largest error over all rows; None if the pattern gives the check nothing to test."""


@dataclass(frozen=True, eq=False)
class Decoding:
    """The last queries, computed in one step against all the keys."""

    cached: int
    right: Mask
    faulty: Mask
    """[decoded queries, tokens]: the pairs that are used, with the wrong corner as the only bug."""


@dataclass(frozen=True, eq=False)
class Lab:
    pattern: Pattern
    query: int
    scores: Floats
    values: Floats
    right: Row
    faulty: Row
    wrong_rows: list[int]
    checks: list[Check]
    changed_token: int
    right_moves: Floats
    faulty_moves: Floats
    """[tokens]: how much each output changes when `changed_token`'s query, key and value change."""
    orders: Orders
    """The float32 output for each order of the row's blocks."""
    faults: tuple[Fault, ...]
    hidden: tuple[Hidden, ...]
    """If there are bugs and no row is wrong, the reasons."""
    unrescaled_orders: list[float]
    """The outputs for the same orders without rescaling, if that bug is on."""
    decoding: Decoding | None
    """For the wrong corner on a causal pattern."""
    choices: tuple[Choice, Choice] | None
    """For the pooled query on a causal pattern: the query's right choice, and its faulty one."""

    @property
    def query_to_try(self) -> int | None:
        """A query whose output is wrong with these bugs.

        It is None with the empty-row bug, because choosing another query would empty that query's
        row.
        """
        return (
            self.wrong_rows[-1] if self.wrong_rows and Fault.EMPTY_ROW not in self.faults else None
        )


def toy_pattern(pattern: Pattern) -> Pattern:
    small = downscale(pattern, TOKENS, BLOCKS)
    # A block far longer than the sequence would be nearly all padding.
    return (
        small.replace(block_size=small.seq_len + 1) if small.block_size > small.seq_len else small
    )


def first_decoded(pattern: Pattern) -> int:
    """The last quarter of the tokens is decoded, and the earlier ones are in the cache."""
    return pattern.seq_len * 3 // 4


def _inputs(pattern: Pattern, faults: tuple[Fault, ...] = ()) -> Inputs:
    rng, real = np.random.default_rng(0), pattern.seq_len
    keys = np.zeros((pattern.blocks * pattern.block_size, _HEAD_SIZE))
    values = np.zeros(len(keys))
    keys[:real], values[:real] = rng.normal(size=(real, _HEAD_SIZE)), rng.integers(1, 10, real)
    queries = rng.normal(size=(real, _HEAD_SIZE))
    chooses_blocks = Fault.POOLED_QUERY in faults and pattern.causal
    return Inputs(queries, keys, values, first_decoded(pattern), chooses_blocks=chooses_blocks)


def _perturbed(inputs: Inputs, tokens: slice) -> Inputs:
    keys, values = inputs.keys.copy(), inputs.values.copy()
    keys[tokens], values[tokens] = -keys[tokens], values[tokens] + 10
    return replace(inputs, keys=keys, values=values)


def _with_token_changed(inputs: Inputs, token: int, size: int) -> Inputs:
    """The new query reverses its block's mean query, so a choice that depends on it must change."""
    queries, first = inputs.queries.copy(), token // size * size
    queries[token] -= 2 * inputs.queries[first : first + size].sum(axis=0)
    return replace(_perturbed(inputs, slice(token, token + 1)), queries=queries)


def _check_errors(pattern: Pattern, inputs: Inputs, outputs: Outputs) -> dict[str, Floats]:
    """For each check, the error in each row that the check applies to."""
    real, base = pattern.seq_len, outputs(inputs)
    equal_scores = replace(inputs, queries=0 * inputs.queries)
    mask = masks(pattern, equal_scores)[0]
    has_key, is_real = mask.any(axis=1), (positions(len(inputs.values)) < real).astype(float)
    means = mask @ inputs.values / np.maximum(1, mask.sum(axis=1))
    has_two_blocks = mask.reshape(real, pattern.blocks, -1).any(axis=2).sum(axis=1) > 1
    is_decoded = (positions(real) >= inputs.cached) & (pattern.causal and inputs.cached > 0)
    leaks = [
        (outputs(_with_token_changed(inputs, token, pattern.block_size)) - base)[:token]
        for token in range(1, real if pattern.causal else 0)
    ]
    padded = outputs(_perturbed(inputs, slice(real, None))) - base
    return {
        "With every value 1, the output is 1": outputs(replace(inputs, values=is_real))[has_key]
        - 1,
        "Changing a token moves no earlier output": np.concatenate([[], *leaks]),
        "With equal scores, the output is the allowed values' mean": (
            outputs(equal_scores) - means
        )[has_key],
        "A row with no allowed key gives 0": base[~has_key],
        "What lies in the padding makes no difference": padded[: real * (len(is_real) > real)],
        "The order of the blocks makes no difference": (
            outputs(replace(inputs, backwards=True)) - base
        )[has_two_blocks],
        "Decoding the last quarter in one step changes no output": (
            outputs(replace(inputs, cached=0)) - base
        )[is_decoded],
    }


def _orders(pattern: Pattern, inputs: Inputs, query: int, rescales: bool) -> Orders:
    size, used = pattern.block_size, masks(pattern, inputs)[0][query]
    blocks = np.unique(np.flatnonzero(used) // size).tolist()
    return {
        order: in_block_order(used, size, inputs, query, order, rescales)
        for order in itertools.islice(itertools.permutations(blocks), _MAX_ORDERS)
    }


def _decoding(pattern: Pattern, inputs: Inputs) -> Decoding:
    right, faulty = (
        masks(pattern, inputs, faults)[0][inputs.cached :, : pattern.seq_len]
        for faults in ((), (Fault.WRONG_CORNER,))
    )
    return Decoding(inputs.cached, right, faulty)


def _choices(pattern: Pattern, inputs: Inputs, query: int) -> tuple[Choice, Choice]:
    given = pattern.token_mask(), pattern.block_size, inputs.queries, inputs.keys, query
    return choose(*given, sees_future=False), choose(*given, sees_future=True)


def run_lab(
    pattern: Pattern, query: int, faults: tuple[Fault, ...], report: Report = silent
) -> Lab:
    """`pattern` must be of toy size. Two bugs also change the right computation, to have an effect.

    For the empty-row bug, the query's block row is emptied. For the pooled query, each query of a
    causal pattern chooses one of its earlier blocks.
    """
    size = pattern.block_size
    if Fault.EMPTY_ROW in faults:
        row = [(query // size, key) for key in range(pattern.blocks)]
        pattern = pattern.replace(remove_blocks=[*pattern.remove_blocks, *row])
    inputs = _inputs(pattern, faults)

    def outputs_with(chosen: tuple[Fault, ...]) -> Outputs:
        return lambda given: np.array([row.output for row in attend(pattern, given, chosen)])

    right, faulty = outputs_with(()), outputs_with(faults)
    report(0, "Running the checks")
    errors = [_check_errors(pattern, inputs, outputs) for outputs in (right, faulty)]
    checks = [
        Check(
            title, *(float(abs(each[title]).max()) if len(each[title]) else None for each in errors)
        )
        for title in errors[0]
    ]
    # The last token of the query's block is a future token for the rest of that block.
    changed = min(pattern.seq_len, (query // size + 1) * size) - 1
    perturbed = _with_token_changed(inputs, changed, size)
    wrong_rows = np.flatnonzero(abs(right(inputs) - faulty(inputs)) > TOLERANCE).tolist()
    return Lab(
        pattern,
        query,
        inputs.scores(query),
        inputs.values,
        attend(pattern, inputs)[query],
        attend(pattern, inputs, faults)[query],
        wrong_rows,
        checks,
        changed,
        abs(right(perturbed) - right(inputs)),
        abs(faulty(perturbed) - faulty(inputs)),
        _orders(pattern, inputs, query, rescales=True),
        faults,
        () if wrong_rows else why_hidden(pattern, inputs, faults),
        [*_orders(pattern, inputs, query, False).values()] if Fault.NO_RESCALING in faults else [],
        _decoding(pattern, inputs) if Fault.WRONG_CORNER in faults and pattern.causal else None,
        _choices(pattern, inputs, query) if inputs.chooses_blocks else None,
    )
