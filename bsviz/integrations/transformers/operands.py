"""The tensors and options of one layer's attention."""

from typing import NamedTuple

from torch import Tensor

from bsviz.compute.attention import GivenPatterns, attention


class Operands(NamedTuple):
    """q, k and v are [batch, heads, tokens, head size]. The rest are arguments of `attention`."""

    q: Tensor
    k: Tensor
    v: Tensor
    sinks: Tensor | None
    scale: float | None
    softcap: float | None
    backend: str

    def with_keys(self, k: Tensor, v: Tensor) -> "Operands":
        return Operands(self.q, k, v, *self[3:])

    def sliced(self, first: int, end: int) -> "Operands":
        if end - first == self.k.shape[2]:
            return self
        return self.with_keys(
            self.k.narrow(2, first, end - first), self.v.narrow(2, first, end - first)
        )

    def run(
        self, p: GivenPatterns, query_start: int | Tensor | None, spans: Tensor | None = None
    ) -> Tensor:
        q, k, v, sinks, scale, softcap, backend = self
        return attention(
            q,
            k,
            v,
            p,
            scale,
            backend,
            query_start=query_start,
            spans=spans,
            sinks=sinks,
            softcap=softcap,
        )


class Packing(NamedTuple):
    """The keywords with which a model is told about packed sequences."""

    position_ids: Tensor | None = None
    cu_seq_lens: Tensor | None = None
    """Those of the queries, and then those of the keys if they were given."""
