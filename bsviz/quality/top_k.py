"""The Adaptive page's top-k method, run and timed through the library's own calls."""

from functools import partial

import numpy as np
import torch

from bsviz.bench import baselines
from bsviz.bench.checker import FormulaChecker, listed_pairs
from bsviz.bench.machine import best_device, device_name, place, random_tensors
from bsviz.bench.records import MISMATCH, usual_workload
from bsviz.bench.timing import Contender, measure_together, warm_up
from bsviz.compute.selected import selected_attention
from bsviz.compute.top_blocks import top_blocks
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Mask
from bsviz.pattern.rules import Dense
from bsviz.progress import Report, silent
from bsviz.quality.records import Floats
from bsviz.quality.selection import Budget, ChoiceCost

# At these lengths, a call of dense attention takes a few tenths of a second.
_MAX_TIMED_TOKENS = {"cpu": 8192, "cuda": 131_072}


def choose_and_attend(
    inputs: tuple[Floats, Floats, Floats], budget: Budget, with_sink: bool
) -> tuple[Mask, Floats]:
    """Takes one head's scaled q, k and v, each [tokens, head size].

    Gives the chosen blocks, [blocks, blocks], and the output, [tokens, head size]. With
    `with_sink`, a row that lacks the first block takes it in place of its worst chosen block.
    """
    q, k, v = (torch.tensor(each, dtype=torch.float64)[None, None] for each in inputs)
    blocks = top_blocks(q, k, budget.block_size, budget.per_row, causal=budget.causal)
    # The first slot holds the row's own block, which must stay.
    if with_sink and budget.per_row > 1:
        blocks[..., -1].masked_fill_((blocks != 0).all(-1), 0)
    output = selected_attention(q, k, v, blocks, budget.block_size, causal=budget.causal, scale=1)
    chosen = (blocks[0, 0, :, :, None].numpy() == np.arange(budget.blocks)).any(axis=1)
    return chosen, output[0, 0].numpy()


def measure_cost(budget: Budget, report: Report = silent) -> ChoiceCost:
    """Times choosing, attending and dense attention on random tensors. A long input is shortened."""
    device, size, causal = best_device(), budget.block_size, budget.causal
    tokens = min(budget.seq_len, _MAX_TIMED_TOKENS[device.type])
    dense = Pattern(seq_len=tokens, block_size=size, causal=causal, rules=[Dense()])
    workload, _ = place(dense, usual_workload(device.type == "cuda"))
    tensors = random_tensors(dense, workload, device)
    q, k, v, _ = tensors

    report(0, "Choosing and attending (a first run on a GPU also compiles)")
    choose = partial(top_blocks, q, k, size, budget.per_row, causal=causal)
    blocks, first_choice = warm_up(choose, device)
    attend = partial(selected_attention, q, k, v, blocks, size, causal=causal)
    output, first_output = warm_up(attend, device)
    checker = FormulaChecker(listed_pairs(blocks, size, size, causal), workload, tensors)
    if not checker.passes({"output": output}):
        raise PatternError(f"Attention over the chosen blocks was not timed: {MISMATCH}.")

    report(0.4, "Timing")
    contenders = [
        Contender("selected_attention", attend, first_output),
        Contender("top_blocks", choose, first_choice, needs_verdict=False),
        *baselines.dense_contenders(dense, workload, tensors),
    ]
    attending, choosing, *each_dense = measure_together(contenders, device)
    fastest_dense = min(each_dense, key=lambda timing: timing.median_ms)
    timed = Budget(tokens, size, causal, budget.per_row)
    return ChoiceCost(timed, workload, device_name(device), choosing, attending, fastest_dense)
