"""The interface that every back end implements."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from torch import Tensor

from bsviz_kernels.options import Options

PlanT_contra = TypeVar("PlanT_contra", contravariant=True)


class Backend(Protocol[PlanT_contra]):
    """Computes attention from a plan, which says which tiles to visit.

    The modules `blockwise`, `gathered`, `bsviz_kernels.launch` and `bsviz_kernels.interpreter`
    implement it. `query` is [batch, heads, queries, head size], `key` is [batch, key heads, keys,
    head size], and `value` is [batch, key heads, keys, value size]. The caller has checked them.
    """

    def forward(
        self, plan: PlanT_contra, options: Options, query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the output, [batch, heads, queries, value size], and the lse.

        The lse is [batch, heads, queries], in float32 or wider: the base-2 logarithm of each
        softmax denominator, or EMPTY_LSE if that is 0. The PyTorch back end computes it only for a
        call that has sinks or returns it.
        """

    def backward(
        self,
        plan: PlanT_contra,
        options: Options,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        results: Sequence[Tensor],
        output_grad: Tensor,
    ) -> tuple[Tensor, ...]:
        """Returns dQ, dK, dV and the deltas. `results` is what `forward` returned.

        The deltas are shaped like the lse: dO · O, less `options.lse_grad`. Only sinks need them.
        """
