"""The arithmetic of soft-capping, sinks and the softmax's last step, which all kernels share."""

import math

import triton
import triton.language as tl

from bsviz_kernels import options
from bsviz_kernels.options import Options

LN_2 = tl.constexpr(math.log(2))
LOG2_E = tl.constexpr(options.LOG2_E)
EMPTY_LSE = tl.constexpr(options.EMPTY_LSE)
# The start is finite, so a row with no allowed key yet gets exp2(-inf - row_max) = 0, not NaN.
INITIAL_MAX = tl.constexpr(-3.0e38)
# Above this value, float32 numbers are at least as far apart as float16 numbers are near 1.
COARSE_MAX = tl.constexpr(2.0**13)
LARGEST_FLOAT16 = tl.constexpr(65504.0)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Accurate to float32. Near 0 the usual formula loses digits, so a series replaces it."""
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    # The limit only avoids an overflow. tanh is 1 in float32 long before it.
    exponent = tl.where(x > 20.0, 20.0, x) * (2 * LOG2_E)
    return tl.where(square < 0.04, series, 1 - 2 / (tl.exp2(exponent) + 1))


@triton.jit
def capped(products: tl.tensor, call_options: Options) -> tl.tensor:
    """Turns products of queries and keys into scores."""
    if call_options.tanh_scale is not None:
        products = tanh(products * call_options.tanh_scale)
    return products


@triton.jit
def through_cap(score_grads: tl.tensor, scores: tl.tensor, call_options: Options) -> tl.tensor:
    """Applies the derivative of the tanh. `scores` must not be masked yet."""
    if call_options.tanh_scale is not None:
        score_grads *= 1 - scores * scores
    return score_grads


@triton.jit
def grad_scale(call_options: Options) -> tl.tensor:
    """The constant factor of dQ and dK. It is applied once, after the sum over the tiles."""
    factor = call_options.log2_scale * LN_2
    if call_options.tanh_scale is not None:
        factor *= call_options.tanh_scale
    return factor


@triton.jit
def softmax_step(
    scores: tl.tensor, row_max: tl.tensor, denominator: tl.tensor, log2_scale: tl.tensor
) -> tuple:
    """Takes one tile's `scores`, [rows, columns], into the online softmax.

    Returns the weights, the new `row_max` and `denominator`, and the factor [rows] that rescales
    the earlier sums, which are relative to the old maximum.
    """
    new_max = tl.maximum(row_max, tl.max(scores, 1) * log2_scale)
    weights = tl.exp2(scores * log2_scale - new_max[:, None])
    rescale = tl.exp2(row_max - new_max)
    return weights, new_max, denominator * rescale + tl.sum(weights, 1), rescale


@triton.jit
def normaliser(row_max: tl.tensor, denominator: tl.tensor, IS_FLOAT16: tl.constexpr) -> tuple:
    """Returns each row's factor on the numerator, and its log-sum-exp (-inf for an empty row)."""
    empty = denominator == 0
    denominator = tl.where(empty, 1.0, denominator)
    lse = tl.where(empty, -float("inf"), row_max + tl.log2(denominator))
    if IS_FLOAT16:
        # A large maximum is rounded so coarsely that the top weight is not exactly 1. The numerator
        # used that weight in float16. Rounding the denominator in the same way cancels the error.
        coarse = (tl.abs(row_max) >= COARSE_MAX) & (denominator < LARGEST_FLOAT16)
        denominator = tl.where(coarse, denominator.to(tl.float16).to(tl.float32), denominator)
    return 1 / denominator, lse


@triton.jit
def with_sink(factor: tl.tensor, lse: tl.tensor, sink: tl.tensor) -> tuple:
    """Adds a sink's logit to the softmax denominator. Takes and returns what `normaliser` gives."""
    sink *= LOG2_E
    top = tl.maximum(tl.maximum(lse, sink), INITIAL_MAX)
    share_of_keys = tl.exp2(lse - top)
    inverse, lse = normaliser(top, share_of_keys + tl.exp2(sink - top), False)
    return factor * share_of_keys * inverse, lse


@triton.jit
def saved_lse(lse: tl.tensor) -> tl.tensor:
    return tl.where(lse == -float("inf"), EMPTY_LSE, lse)
