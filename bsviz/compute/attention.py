"""The public attention call for a pattern."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from torch import Tensor

from bsviz.compute import checks, repeats
from bsviz.compute.calls import Inputs, checked_call
from bsviz.compute.dispatch import run
from bsviz.compute.runners import Patterns
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import require_pattern

GivenPatterns = Pattern | Sequence[Pattern] | Sequence[Sequence[Pattern]]


class _Keywords(TypedDict, total=False):
    query_start: int | Tensor | None
    spans: Tensor | None
    sinks: Tensor | None
    softcap: float | None
    deterministic: bool


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: GivenPatterns,
    scale: float | None = None,
    backend: str = "auto",
    *,
    return_lse: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: GivenPatterns,
    scale: float | None = None,
    backend: str = "auto",
    *,
    return_lse: Literal[True],
    **keywords: Unpack[_Keywords],
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: GivenPatterns,
    scale: float | None = None,
    backend: str = "auto",
    *,
    query_start: int | Tensor | None = None,
    spans: Tensor | None = None,
    sinks: Tensor | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Softmax attention over the pairs that `p` allows; differentiable in q, k, v and `sinks`.

    q is [batch, heads, tokens, head size]. k and v have as many heads, or a divisor of them that
    consecutive query heads share. v may have another head size, which the output then has.
    A query with no allowed key gives 0.

    p: one pattern, a list with one for each query head, or a nested list `p[sample][head]`.
    scale: the factor on the scores, 1 / sqrt(head size) by default.
    backend: "triton", "torch", "interpreter", or "auto": Triton for GPU tensors, else PyTorch.
    query_start: the index in k of q's first token, as an int or an integer tensor [batch]. With it,
        q and k may have any lengths.
    spans: an integer tensor [batch, 2]. A sample's real tokens are `k[start:end]`, and the pattern's
        positions count from `start`. Queries outside give 0. Without `query_start`, q is taken to
        hold the last tokens of k, wherever the spans end.
    sinks: [heads] logits. Each joins its head's softmax denominator, and has no value.
    softcap: turns a scaled score s into `softcap * tanh(s / softcap)`.
    return_lse: also returns the natural log of each denominator, float32 [batch, heads, queries].
    deterministic: False allows a faster backward pass, in which q's gradient is not bitwise
        repeatable. `torch.use_deterministic_algorithms(True)` overrules it.
    """
    signature, given = None, (q, k, v)
    if query_start is spans is sinks is softcap is None and return_lse is False:
        signature = repeats.signature(q, k, v, p, scale, backend, deterministic)
        if signature and (output := repeats.run_again(signature, q, k, v)) is not None:
            return output

    checks.check_heads(q, k, v)
    q, k, v = checks.in_one_dtype(q, k, v)
    patterns = _by_sample_and_head(p, q)
    start, starts = checks.split_query_start(query_start, q)
    if spans is not None:
        fits = isinstance(spans, Tensor) and spans.shape == (q.shape[0], 2)
        checks.checked_indices("spans", spans, q, fits, "[batch, 2]")
        if query_start is None and k.shape[2] >= q.shape[2]:
            start = k.shape[2] - q.shape[2]
    if start is None and starts is None:
        checks.require_query_start(q, k)
        _require_length(patterns[0][0], q.shape[2])
    q, scale = checks.positive_scale(q, scale)
    call = checked_call(patterns, start, scale, softcap, backend, return_lse, deterministic)
    inputs = Inputs(q, k, v, checks.sinks_per_sample(sinks, q), starts, spans)
    results = run(call, inputs)
    if signature and q is given[0] and k is given[1] and v is given[2]:
        repeats.remember(signature, call, inputs)
    return results


def _require_length(pattern: Pattern, tokens: int) -> None:
    if pattern.seq_len != tokens:
        raise PatternError(
            f"The tensors have {tokens} tokens, but the pattern has {pattern.seq_len}; "
            f"p.replace(seq_len={tokens}) makes one that fits."
        )


def _by_sample_and_head(p: Any, q: Tensor) -> Patterns:
    if not isinstance(p, (list, tuple)):
        return ((require_pattern(p),),)
    batch, heads = q.shape[:2]
    is_nested = len(p) > 0 and all(isinstance(sample, (list, tuple)) for sample in p)
    patterns = tuple(
        tuple(require_pattern(each) for each in sample) for sample in (p if is_nested else [p])
    )
    if is_nested and len(p) != batch:
        raise PatternError(f"p lists {len(p)} samples, but q has {batch}; give a list for each.")
    for at, sample in enumerate(patterns):
        if len(sample) != heads and not (is_nested and len(sample) == 1):
            name, advice = (f"p[{at}]", ", or one for all") if is_nested else ("p", "")
            raise PatternError(
                f"{name} lists {len(sample)} patterns, but q has {heads} heads; give one per "
                f"head{advice}."
            )
        for pattern in sample:
            if pattern.seq_len != patterns[0][0].seq_len:
                raise PatternError(
                    f"The patterns in p must have one length, not {patterns[0][0].seq_len} and "
                    f"{pattern.seq_len} tokens. For shorter samples, give spans."
                )
    return patterns
