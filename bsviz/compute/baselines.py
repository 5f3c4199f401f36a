"""PyTorch's scaled_dot_product_attention (SDPA) at its best, dense and with the pattern's mask."""

import itertools
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bsviz.compute.records import MISMATCH, Timing, Workload
from bsviz.compute.timing import as_call, measure
from bsviz.compute.verify import quick_check
from bsviz.pattern import Pattern
from bsviz.pattern.rules import Dense

Way = tuple[Callable[..., Tensor], Callable[[Callable[..., Tensor]], bool]]
"""An attention function, and the check that it must pass to be timed."""

_FUSED = {
    "cuda": {
        "cuDNN": SDPBackend.CUDNN_ATTENTION,
        "flash": SDPBackend.FLASH_ATTENTION,
        "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
    },
    "cpu": {"flash": SDPBackend.FLASH_ATTENTION},
}
# The unfused back end stores every score, which can only win on small inputs.
_MOST_UNFUSED_PAIRS = 2**24
# About two seconds a call.
_MOST_FLOPS = {"cuda": 3e14, "cpu": 2e11}
_LONGEST_MASK = {"cuda": 32_768, "cpu": 8192}
_MOST_CALLS = 1024


class NotMeasuredError(Exception):
    """A baseline cannot be timed here; the message says why."""


def dense_timings(pattern: Pattern, workload: Workload, tensors: list[Tensor]) -> list[Timing]:
    """Every dense back end that runs, fastest first."""
    dense = partial(scaled_dot_product_attention, is_causal=pattern.causal)
    ways: dict[str, Way] = {}
    everything = pattern.replace(rules=[Dense()], add_blocks=(), remove_blocks=())
    lengths = pattern.document_lengths

    runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]

    def by_document(*inputs: Tensor) -> Tensor:
        """Neighbouring documents of one length share a call, as further heads."""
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

    share = 0.5 if pattern.causal else 1
    if _affordable(share * pattern.seq_len**2, tensors[0]):
        ways[", ignoring documents" if len(lengths) > 1 else ""] = (
            dense,
            quick_check(everything.replace(documents=None), workload, tensors),
        )
    # Dense attention needs no pairs across documents either, and may be faster without them.
    if (
        len(lengths) > 1
        and len(runs) <= _MOST_CALLS
        and _affordable(share * sum(length**2 for length in lengths), tensors[0])
    ):
        ways[", by document"] = by_document, quick_check(everything, workload, tensors)
    if not ways:
        raise NotMeasuredError("dense attention of this size would take too long on this machine")
    return _on_each_backend(ways, tensors)


def masked_timings(pattern: Pattern, workload: Workload, tensors: list[Tensor]) -> list[Timing]:
    """Every back end that takes the pattern as a mask, fastest first."""
    query, length = tensors[0], pattern.seq_len
    if length > _LONGEST_MASK[query.device.type]:
        size = length**2 * query.element_size() / 2**30
        raise NotMeasuredError(f"its {length:,} × {length:,} mask would take {size:,.1f} GiB")
    if not _affordable(length**2, query):
        raise NotMeasuredError("masked attention of this size would take too long on this machine")
    # Made additive here, or SDPA would convert it within every timed call.
    forbidden = ~torch.from_numpy(pattern.token_mask()).to(query.device)
    bias = query.new_zeros(1, 1, length, length).masked_fill_(forbidden, -torch.inf)
    masked = partial(scaled_dot_product_attention, attn_mask=bias)
    return _on_each_backend({"": (masked, quick_check(pattern, workload, tensors))}, tensors)


def _affordable(pairs: float, query: Tensor) -> bool:
    batch, heads, _, head_size = query.shape
    flops = 4 * pairs * batch * heads * head_size * (3.5 if query.requires_grad else 1)
    return flops <= _MOST_FLOPS[query.device.type]


def _on_each_backend(ways: dict[str, Way], tensors: list[Tensor]) -> list[Timing]:
    query = tensors[0]
    backends = dict(_FUSED[query.device.type])
    if query.shape[:3].numel() * query.shape[2] <= _MOST_UNFUSED_PAIRS:
        backends["math"] = SDPBackend.MATH
    timings, refusal = [], ""
    for name, backend in backends.items():
        for way, (function, is_right) in ways.items():
            with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
                try:
                    refusal = "" if is_right(function) else MISMATCH
                except RuntimeError as error:
                    refusal = str(error).partition("\n")[0]
                if not refusal:
                    call = as_call(function, tensors)
                    timings.append(measure(f"SDPA {name}{way}", call, query.device))
    if not timings:
        raise NotMeasuredError(f"no SDPA back end takes these tensors ({refusal})")
    return sorted(timings, key=lambda timing: timing.median_ms)
