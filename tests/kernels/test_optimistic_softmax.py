"""Simulates the optimistic softmax's rounding, because its assembly runs only on a GPU."""

import math

import pytest
import torch

from bsviz_kernels.hopper.optimistic_softmax import LARGEST_SUM
from bsviz_kernels.options import LOG2_E
from tensors import late_key_inputs

TILE, WARP_ROWS = 128, 16


def relative_error(q, k, v, largest_sum):
    """With a `largest_sum` of 0, every tile finds its maximum, as in the usual online softmax."""
    scores = q.float() @ k.float().T * LOG2_E / math.sqrt(q.shape[1])
    maximum, total, denominator = scores[:, :TILE].amax(1, keepdim=True), 0, 0
    for tile, values in zip(scores.split(TILE, 1), v.float().split(TILE), strict=True):
        # Each of a row's four threads holds two of every eight keys.
        sums = (tile - maximum).exp2().unflatten(1, (-1, 4, 2)).sum((1, 3))
        again = (sums > largest_sum).view(-1, WARP_ROWS * 4).any(1).repeat_interleave(WARP_ROWS)
        new = torch.where(again[:, None], maximum.maximum(tile.amax(1, keepdim=True)), maximum)
        weights, factor, maximum = (tile - new).exp2(), (maximum - new).exp2(), new
        total = total * factor + weights.to(v.dtype).float() @ values
        denominator = denominator * factor + weights.sum(1, keepdim=True)
    right = (scores.double() / LOG2_E).softmax(1) @ v.double()
    return ((total / denominator).to(v.dtype) - right).norm() / right.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_late_key_that_outweighs_a_sink_adds_little_error(dtype):
    def worst_ratio(largest_sum):
        cases = ([each[0, 0] for each in late_key_inputs(rise, 64, dtype)] for rise in range(4, 17))
        return max(relative_error(*case, largest_sum) / relative_error(*case, 0) for case in cases)

    assert worst_ratio(LARGEST_SUM.value) < 1.6
    near_float16_max = 2**16 - 2**10
    assert worst_ratio(near_float16_max) > 2, "these inputs must expose a limit that is too high"
