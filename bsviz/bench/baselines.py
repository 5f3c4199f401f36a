"""The baselines: PyTorch's scaled_dot_product_attention (SDPA), dense and with the pattern's mask,
and its `varlen_attn` for packed documents.

Every `tensors` argument is q, k, v and the output gradient, each [batch, heads, tokens, head size].
k and v may have fewer heads.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bsviz.bench.checker import QUICK_ROWS, Checker, RowChecker
from bsviz.bench.machine import stored_by_token
from bsviz.bench.records import MISMATCH, Timing, Workload
from bsviz.bench.timing import Contender, as_call, measure_together, warm_up
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Mask
from bsviz.pattern.rules import Dense

Variant = tuple[Callable[..., Tensor], Checker]
"""An attention function, and the check that it must pass to be timed."""

_FUSED = {
    "cuda": {
        "cuDNN": SDPBackend.CUDNN_ATTENTION,
        "flash": SDPBackend.FLASH_ATTENTION,
        "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
    },
    "cpu": {"flash": SDPBackend.FLASH_ATTENTION},
}
# The unfused back end stores every score, so it can be the fastest only on small inputs.
_MAX_UNFUSED_PAIRS = 2**24
# This much work takes about two seconds per call.
_MAX_FLOPS = {"cuda": 3e14, "cpu": 2e11}
_MAX_MASK_TOKENS = {"cuda": 32_768, "cpu": 8192}
_MAX_CALLS = 1024


class NotMeasuredError(Exception):
    """A baseline cannot be timed here; the message says why."""


def require_match(checker: RowChecker, function: Callable[..., Tensor]) -> None:
    if not checker.passes(checker.run(function)):
        raise NotMeasuredError(MISMATCH)


def dense_timings(pattern: Pattern, workload: Workload, tensors: list[Tensor]) -> list[Timing]:
    """The timings of every dense back end that runs, fastest first."""
    timings = measure_together(dense_contenders(pattern, workload, tensors), tensors[0].device)
    return sorted(timings, key=lambda timing: timing.median_ms)


def dense_contenders(
    pattern: Pattern, workload: Workload, tensors: list[Tensor]
) -> list[Contender]:
    """Every dense method that runs and matches the reference."""
    packed = varlen_contenders(pattern, workload, tensors)
    try:
        return sdpa_contenders(pattern, workload, tensors) + packed
    except NotMeasuredError:
        if not packed:
            raise
        return packed


def _made_dense(pattern: Pattern) -> Pattern:
    return pattern.replace(rules=[Dense()], add_blocks=(), remove_blocks=())


def _pairs_within(lengths: Sequence[int], causal: bool) -> float:
    return sum(length**2 for length in lengths) / (2 if causal else 1)


def varlen_contenders(
    pattern: Pattern, workload: Workload, tensors: list[Tensor]
) -> list[Contender]:
    """`varlen_attn` on tensors in its own order, if there are documents and it can take them."""
    query, lengths = tensors[0], pattern.document_lengths
    is_quick = _is_fast_enough(_pairs_within(lengths, pattern.causal), query)
    if not (query.is_cuda and len(lengths) > 1 and is_quick):
        return []
    # This import takes seconds.
    from bsviz.bench import varlen

    function = varlen.attention_for([*lengths] * workload.batch, pattern.causal, query.device)
    checker = Checker(_made_dense(pattern), workload, stored_by_token(tensors), QUICK_ROWS)
    found = _checked(varlen.NAME, (function, checker), nullcontext)
    return [] if isinstance(found, str) else [found]


def sdpa_contenders(pattern: Pattern, workload: Workload, tensors: list[Tensor]) -> list[Contender]:
    """Dense SDPA on each back end, both in one call and document by document."""
    dense = partial(
        scaled_dot_product_attention, is_causal=pattern.causal, enable_gqa=workload.group > 1
    )
    variants: dict[str, Variant] = {}
    dense_pattern, lengths = _made_dense(pattern), pattern.document_lengths

    runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]
    if workload.group > 1:
        # As extra heads, documents would be paired with the wrong key heads.
        runs = [(length, 1) for length in lengths]

    def by_document(*inputs: Tensor) -> Tensor:
        """Adjacent documents of equal length are computed in one call, as extra heads."""
        pieces = zip(
            *(x.split([n * count for n, count in runs], dim=2) for x in inputs), strict=True
        )
        outputs = [
            dense(*(x.reshape(len(x), -1, length, x.shape[3]) for x in piece)).reshape(
                piece[0].shape
            )
            for (length, _), piece in zip(runs, pieces, strict=True)
        ]
        return torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0]

    if _is_fast_enough(_pairs_within([pattern.seq_len], pattern.causal), tensors[0]):
        variants[", ignoring documents" if len(lengths) > 1 else ""] = (
            dense,
            Checker(dense_pattern.replace(documents=None), workload, tensors, QUICK_ROWS),
        )
    # A fair dense baseline may also skip the pairs between documents, if that is faster.
    if (
        len(lengths) > 1
        and len(runs) <= _MAX_CALLS
        and _is_fast_enough(_pairs_within(lengths, pattern.causal), tensors[0])
    ):
        variants[", by document"] = (
            by_document,
            Checker(dense_pattern, workload, tensors, QUICK_ROWS),
        )
    if not variants:
        raise NotMeasuredError("dense attention of this size would take too long on this machine")
    return _on_each_backend(variants, tensors)


def masked_contenders(
    pattern: Pattern, workload: Workload, tensors: list[Tensor], mask: Mask | None = None
) -> list[Contender]:
    """Every back end that accepts the pattern as a mask.

    `mask` is the pattern's [tokens, tokens] token mask, if the caller already has it.
    """
    query, length = tensors[0], pattern.seq_len
    if length > _MAX_MASK_TOKENS[query.device.type]:
        size = length**2 * query.element_size() / 2**30
        raise NotMeasuredError(f"its {length:,} × {length:,} mask would take {size:,.1f} GiB")
    if not _is_fast_enough(length**2, query):
        raise NotMeasuredError("masked attention of this size would take too long on this machine")
    allowed = torch.from_numpy(pattern.token_mask() if mask is None else mask).to(query.device)
    # SDPA would convert a boolean mask to an additive one inside every timed call.
    bias = torch.where(allowed[None, None], query.new_zeros(()), -torch.inf)
    masked = partial(scaled_dot_product_attention, attn_mask=bias, enable_gqa=workload.group > 1)
    checker = Checker(pattern, workload, tensors, QUICK_ROWS)
    return _on_each_backend({"": (masked, checker)}, tensors)


def _is_fast_enough(pairs: float, query: Tensor) -> bool:
    batch, heads, _, head_size = query.shape
    flops = 4 * pairs * batch * heads * head_size * (3.5 if query.requires_grad else 1)
    return flops <= _MAX_FLOPS[query.device.type]


@contextmanager
def _using(backend: SDPBackend) -> Iterator[None]:
    with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
        yield


def sdpa_backends(
    query: Tensor, keys: int
) -> dict[str, Callable[[], AbstractContextManager[None]]]:
    """For each SDPA back end that could be the fastest, a context manager that selects it."""
    backends = dict(_FUSED[query.device.type])
    # The unfused back end also copies k and v for every query head, so it is left out of decoding.
    if query.shape[:3].numel() * keys <= _MAX_UNFUSED_PAIRS and query.shape[2] == keys:
        backends["math"] = SDPBackend.MATH
    return {name: partial(_using, backend) for name, backend in backends.items()}


def _checked(
    name: str, variant: Variant, settings: Callable[[], AbstractContextManager[None]]
) -> Contender | str:
    """Makes the first call. Gives the contender, or the reason that it cannot be timed."""
    function, checker = variant
    try:
        with settings():
            results, first_call = warm_up(partial(checker.run, function), checker.device)
        if not checker.passes(results):
            return MISMATCH
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return Contender(name, as_call(function, checker.tensors), first_call, settings)


def _on_each_backend(variants: dict[str, Variant], tensors: list[Tensor]) -> list[Contender]:
    found = [
        _checked(f"SDPA {name}{suffix}", variant, settings)
        for name, settings in sdpa_backends(tensors[0], tensors[0].shape[2]).items()
        for suffix, variant in variants.items()
    ]
    contenders = [each for each in found if not isinstance(each, str)]
    if not contenders:
        raise NotMeasuredError(f"no SDPA back end takes these tensors ({found[-1]})")
    return contenders
