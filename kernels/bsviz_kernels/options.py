"""The options of one attention call. Every back end and every attention kernel receives them."""

import math
from typing import NamedTuple

from torch import Tensor

LOG2_E = math.log2(math.e)
EMPTY_LSE = math.inf
"""The saved log-sum-exp of an empty row. The backward pass subtracts it, and gets weights of 0."""


class Options(NamedTuple):
    """A field holds a number, a tensor or None. A kernel reads it as `call_options.<field>`.

    Triton treats None as a compile-time constant. Code under `if call_options.<field> is not None`
    is therefore left out of the kernel that runs when the option is not set. A tensor must be
    contiguous and start its own allocation, since compiled kernels are reused by the fields' types.
    """

    log2_scale: float
    """The factor on the scores times log2(e), because the kernels use exp2. It must be positive."""
    tanh_scale: float | None = None
    """With soft-capping, a score is tanh(tanh_scale × q · k), and the factor on it is the cap."""
    sinks: Tensor | None = None
    """float32 [batch, heads]: a logit that joins each row's softmax denominator."""
    lse_grad: Tensor | None = None
    """float32 [batch, heads, queries]: the gradient of the natural log-sum-exp, if it has one."""
    pair_counter: Tensor | None = None
    """An int64 tensor [1], for tests. A forward kernel adds the pairs that it multiplies to it."""
    time_stamps: Tensor | None = None
    """For the timeline. A forward kernel on a schedule fills it, as `time_stamps.py` describes."""
    any_order: bool | None = None
    """True allows a backward pass to add up dQ in no fixed order. No kernel reads it."""

    @property
    def scale(self) -> float:
        """The factor on the scores for a softmax in base e. Kernels can read only the fields."""
        return self.log2_scale / LOG2_E
