"""One contender's way to run the steps of a loop."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bsviz.bench.baselines import sdpa_backends
from bsviz.bench.checker import Allows
from bsviz.bench.suite.records import Loop

Step = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes q, k and v, and gives the output. Each is [batch, heads or key heads, tokens, head size]."""


class Method(NamedTuple):
    name: str
    steps: Sequence[Step]
    allows: Allows
    """The pairs that the first step must attend."""
    by_token: bool = False
    """Whether it expects tensors that are stored as [batch, tokens, heads, head size]."""
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext


def on_each_backend(method: Method, q: Tensor, k: Tensor) -> list[Method]:
    """A method that calls SDPA, once for each of its back ends."""
    return [
        method._replace(name=f"SDPA {name}{method.name}", settings=settings)
        for name, settings in sdpa_backends(q, k.shape[2]).items()
    ]


def dense_causal(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    step = partial(scaled_dot_product_attention, is_causal=True, enable_gqa=q.shape[1] > k.shape[1])
    return on_each_backend(Method("", [step], lambda _, __, rows, keys: keys <= rows), q, k)
