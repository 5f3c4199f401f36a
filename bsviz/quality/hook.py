"""Puts a pattern or a stack into a transformers decoder, through its attention interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from bsviz.compute.attention import attention
from bsviz.errors import PatternError
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.stack import as_stack

Observer = Callable[[int, Tensor, Tensor, Tensor, float], None]
"""Sees a layer's number, q, k, v and scale."""

_NAME, _SETTING = "bsviz", "_bsviz_setting"
_UNSUPPORTED = {
    "softcap": "caps its scores",
    "s_aux": "has learnt sinks",
    "position_bias": "adds a bias",
}


@dataclass(frozen=True)
class _Setting:
    stack: Stack
    backend: str
    observer: Observer | None


def require_causal(stack: Stack) -> None:
    if not all(pattern.causal for pattern in stack.distinct):
        raise PatternError(
            "The pattern is not causal, so a decoder would read the very tokens that it is to "
            "predict. Make it causal."
        )


def _mask(**options: Any) -> Tensor | None:
    """transformers drops the padding mask for an interface that has no function of this kind."""
    from transformers.masking_utils import sdpa_mask

    end = options.get("q_offset", 0) + options["q_length"]
    if options.get("kv_offset") or end != options["kv_length"]:
        raise PatternError("A pattern needs a cache that grows, not a static or sliding one.")
    mask: Tensor | None = sdpa_mask(**options)
    return mask


def _check_mask(mask: Tensor) -> None:
    """Padding at the end is harmless, since no real token comes after it."""
    queries, keys = mask.shape[-2:]
    allowed = mask if mask.dtype == torch.bool else mask == 0
    causal = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril(keys - queries)
    is_real = allowed.diagonal(keys - queries, -2, -1)
    if ((allowed != causal).any(-1) & is_real).any():
        raise PatternError(
            "The model masks pairs of its own (padding on the left, packed sequences or a sliding "
            "window), which a pattern would override. Pad on the right, and use the spec's documents."
        )


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    **options: Any,
) -> tuple[Tensor, None]:
    setting: _Setting | None = getattr(module, _SETTING, None)
    if setting is None or not getattr(module, "is_causal", True):
        raise PatternError(f"{type(module).__name__} is not a decoder's causal self-attention.")
    for name, habit in _UNSUPPORTED.items():
        if options.get(name) is not None:
            raise PatternError(f"This model's attention {habit}, which the kernel does not do.")
    if dropout:
        raise PatternError("The kernel has no dropout. Call model.eval(), or set it to 0.")
    if attention_mask is not None:
        _check_mask(attention_mask)
    tokens, seq_len = key.shape[2], setting.stack.seq_len
    if tokens > seq_len:
        raise PatternError(f"The input has {tokens:,} tokens, but the pattern only {seq_len:,}.")
    scale = query.shape[3] ** -0.5 if scaling is None else scaling
    if setting.observer:
        setting.observer(module.layer_idx, query, key, value, scale)

    # Under causality, tokens added at the end change nothing before them.
    cached = tokens - query.shape[2]
    q, k, v = (
        torch.nn.functional.pad(tensor, (0, 0, before, seq_len - tokens))
        if before or tokens < seq_len
        else tensor
        for tensor, before in ((query, cached), (key, 0), (value, 0))
    )
    patterns = setting.stack.heads(module.layer_idx, query.shape[1])
    output = attention(q, k, v, patterns, scale, setting.backend)
    return output[:, :, cached:tokens].transpose(1, 2).contiguous(), None


class Patch:
    """Holds a pattern in a model until `remove` is called, or its `with` block ends."""

    def __init__(
        self, model: Any, source: Pattern | Stack, backend: str, observer: Observer | None = None
    ) -> None:
        from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

        stack = as_stack(source)
        require_causal(stack)
        if not isinstance(model, PreTrainedModel):
            raise PatternError(
                f"The model must be one of transformers', not {type(model).__name__}."
            )
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, _mask)
        self._model, self._implementation = model, model.config._attn_implementation
        numbered = (
            each for each in model.modules() if getattr(each, "layer_idx", None) is not None
        )
        self._earlier = {module: getattr(module, _SETTING, None) for module in numbered}
        if self._earlier:
            model.set_attn_implementation(_NAME)
        if model.config._attn_implementation != _NAME:
            raise PatternError(
                f"{type(model).__name__} is no decoder that uses transformers' attention interface."
            )
        for module in self._earlier:
            setattr(module, _SETTING, _Setting(stack, backend, observer))

    def remove(self) -> None:
        self._model.set_attn_implementation(self._implementation)
        for module, earlier in self._earlier.items():
            setattr(module, _SETTING, earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def patch_model(model: Any, p: Pattern | Stack, backend: str = "auto") -> Patch:
    """Makes a transformers decoder attend by a causal pattern or stack, through `bsviz.attention`.

    Inputs may be shorter than the pattern. The result is a context manager, and has `remove()`.
    """
    return Patch(model, p, backend)
