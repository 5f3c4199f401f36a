"""Compares content-adaptive patterns with fixed ones on one head's Q, K and V."""

from dataclasses import dataclass

import numpy as np

from bsviz.analysis.pooling import cell_size, pool
from bsviz.analysis.work.counts import work
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Mask, positions
from bsviz.progress import Report, silent
from bsviz.quality import selection
from bsviz.quality.cropping import cropped
from bsviz.quality.records import Crop, Floats
from bsviz.quality.selection import Budget, Selection

TOKENS, BLOCKS = 512, 32
MOST_CELLS = 128
ORACLE = "Best unsorted blocks, known only from dense attention"
YOURS = "Your pattern, at its own cost"
_TOPICS, _HEAD_SIZE, _PASSAGE = 8, 32, 24


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    is_adaptive: bool
    selection: Selection
    in_text_order: Pattern
    active_blocks: int
    blocks_in_text_order: int
    mass_kept: float
    operator_change: float
    """The RMS of the output's change, divided by the RMS of the dense output."""
    weights: Floats
    """[cells, cells]: the dense attention weights, with tokens in the selection's order."""
    allowed: Floats
    """[cells, cells]: the share of the cell's dense pairs that is allowed."""
    is_dense: bool
    """Whether it allows every pair that dense attention does."""


@dataclass(frozen=True, eq=False)
class Comparison:
    outcomes: list[Outcome]
    per_row: int
    crop: Crop | None = None

    @property
    def budget(self) -> Budget:
        """The size and the blocks per row at which the methods were compared."""
        top_k = self.outcomes[0].selection.pattern
        return Budget(top_k.seq_len, top_k.block_size, top_k.causal, self.per_row)

    @property
    def yours(self) -> Outcome | None:
        """None if the visitor's pattern is bidirectional, and Q and K come from a causal model."""
        return next((each for each in self.outcomes if each.name == YOURS), None)


def clustered_inputs(seq_len: int, in_passages: bool, seed: int) -> tuple[Floats, Floats, Floats]:
    """Synthetic q, k and v, each [tokens, head size]. The softmax scale is included in q.

    Each token has one of a few topics, and attends mostly to tokens with the same topic.
    """
    rng = np.random.default_rng(seed)
    topics = rng.integers(_TOPICS, size=seq_len)
    if in_passages:
        topics = topics[np.cumsum(rng.random(seq_len) < 1 / _PASSAGE) % seq_len]
    centres = rng.normal(size=(_TOPICS, _HEAD_SIZE))[topics]
    queries, keys, values = centres + 0.6 * rng.normal(size=(3, seq_len, _HEAD_SIZE))
    return queries * _HEAD_SIZE**-0.5, keys, values


def _masked_softmax(scores: Floats, mask: Mask) -> Floats:
    """The softmax of [queries, keys] scores over the allowed keys. An empty row gives zeros."""
    masked = np.where(mask, scores, -np.inf)
    terms = np.exp(masked - masked.max(axis=1, keepdims=True, initial=-1e300))
    weights: Floats = terms / np.maximum(terms.sum(axis=1, keepdims=True), 1)
    return weights


def compare(
    user_pattern: Pattern,
    per_row: int,
    seed: int,
    inputs: tuple[Floats, Floats, Floats],
    causal: bool,
) -> list[Outcome]:
    """Builds and scores each adaptive and fixed pattern, with a budget of `per_row` blocks per row.

    `inputs` is one head's scaled q, k and v, each [tokens, head size]. `user_pattern` sets the
    length and block size. If its causality matches, it is scored too, without the budget.
    """
    # The web server imports this module, and must not load torch.
    from bsviz.quality.top_k import choose_and_attend

    queries, keys, values = inputs
    budget = Budget(user_pattern.seq_len, user_pattern.block_size, causal, per_row)
    rng = np.random.default_rng(seed)
    scores, size, index = queries @ keys.T, user_pattern.block_size, positions(budget.blocks)
    dense = _masked_softmax(scores, budget.dense)
    dense_output = dense @ values
    points, groups = selection.directions(queries, keys), max(2, round(budget.blocks / per_row))
    top_k_outputs = {}
    for name, with_sink in ((selection.TOP_K, False), (selection.TOP_K_AND_SINK, True)):
        top_blocks, top_output = choose_and_attend(inputs, budget, with_sink)
        top_k_outputs[selection.of_blocks(name, top_blocks, budget)] = top_output
    adaptive = [
        *top_k_outputs,
        *(
            selection.by_groups(name, group(points, groups, rng), budget)
            for name, group in selection.GROUPINGS.items()
        ),
        selection.by_priority(ORACLE, pool(np.add, dense, size), budget),
    ]
    nearness = -abs(index[:, None] - index).astype(float)
    priorities = {
        "Window": nearness,
        "Window and sink": np.where(index == 0, 1, nearness),
        "Random blocks": rng.random(nearness.shape),
    }
    fixed = [selection.by_priority(name, priority, budget) for name, priority in priorities.items()]
    if user_pattern.causal == causal:
        yours = user_pattern.replace(name=YOURS, metadata=None)
        fixed.append(Selection(yours, positions(user_pattern.seq_len)))

    def outcome(chosen: Selection) -> Outcome:
        mask, order, cell = (
            chosen.token_mask(),
            np.ix_(*[chosen.order] * 2),
            cell_size(len(keys), MOST_CELLS),
        )
        pattern = plain = chosen.pattern
        if chosen.is_sorted:
            plain = Pattern.from_mask(mask, size, unit="tokens", causal=causal).replace(
                name=pattern.name
            )
        if (output := top_k_outputs.get(chosen)) is None:
            output = _masked_softmax(scores, mask) @ values
        change = np.linalg.norm(output - dense_output) / np.linalg.norm(dense_output)
        allowed, possible = (
            pool(np.add, each[order], cell, np.float32) for each in (mask, budget.dense)
        )
        return Outcome(
            pattern.name,
            chosen in adaptive,
            chosen,
            plain,
            work(pattern).active_blocks,
            work(plain).active_blocks,
            float(dense[mask].sum() / dense.sum()),
            float(change),
            pool(np.add, dense[order], cell, np.float32) / cell,
            allowed / np.maximum(1, possible),
            np.array_equal(mask, budget.dense),
        )

    return [outcome(chosen) for chosen in adaptive + fixed]


def on_clusters(
    user_pattern: Pattern, per_row: int, seed: int, in_passages: bool, report: Report = silent
) -> Comparison:
    report(0, "Choosing blocks")
    inputs = clustered_inputs(user_pattern.seq_len, in_passages, seed)
    return Comparison(compare(user_pattern, per_row, seed, inputs, user_pattern.causal), per_row)


def on_model(
    user_pattern: Pattern,
    per_row: int,
    seed: int,
    name: str,
    text: str,
    layer: int,
    head: int,
    report: Report = silent,
) -> Comparison:
    """Compares on one head of a pretrained model. A pattern that is too long is cropped."""
    from bsviz.quality.language import head_inputs
    from bsviz.quality.pretrained import needed_crop

    if crop := needed_crop(name, text, user_pattern.seq_len, report):
        user_pattern = cropped(user_pattern, crop.tokens)
    inputs = head_inputs(name, text, user_pattern.seq_len, layer, head, report)
    report(0.9, "Choosing blocks")
    return Comparison(compare(user_pattern, per_row, seed, inputs, causal=True), per_row, crop)
