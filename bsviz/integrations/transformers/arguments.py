"""Refuses the keywords and masks of a transformers attention call that bsviz does not support."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bsviz.errors import PatternError
from bsviz.integrations.transformers.own_mask import OwnMask

POSITION_IDS = "bsviz_position_ids"
"""A copy of `position_ids`, for models that do not pass those down to their attention."""

# transformers passes a model's keywords down to every layer. These do not concern attention.
_UNRELATED = {
    "cache_position",
    "deterministic",
    "ignore_index",
    "labels",
    "logits_to_keep",
    "max_length_k",
    "max_length_q",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "return_dict",
    "seq_idx",
    "shift_labels",
    "token_type_ids",
    "use_cache",
}
_CHECKED = {
    POSITION_IDS,
    "cu_seq_lens_k",
    "cu_seq_lens_q",
    "indices",
    "is_causal",
    "output_attentions",
    "position_ids",
    "s_aux",
    "sliding_window",
    "softcap",
}
# These only improve the error message. Every keyword outside the two sets above is refused.
_EFFECTS = {
    "position_bias": "adds a bias",
    "block_indices": "selects its own key blocks",
}
# Older code masks with -10,000, which bfloat16 rounds to this.
_HIGHEST_MASKING_VALUE = -9_984


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """A keyword set to None is ignored."""
    for name, value in keywords.items():
        if value is None or name in _UNRELATED or name in _CHECKED:
            continue
        if name in _EFFECTS:
            raise PatternError(
                f"This model's attention {_EFFECTS[name]} ({name}), which the kernel does not do."
            )
        raise PatternError(
            f"The attention was given the keyword {name}, which a pattern cannot honour."
        )
    check_no_weights_asked(keywords, None)


def check_own_limits(keywords: Mapping[str, Any], mask: OwnMask, keys: int) -> None:
    """Some keywords repeat for FlashAttention what the mask says. They must not say more."""
    window, indices = keywords.get("sliding_window"), keywords.get("indices")
    has_limit = mask.radius is not None or mask.chunk is not None or mask.pairs is not None
    if window is not None and not has_limit and keys > window:
        raise PatternError(
            f"The attention was given a sliding_window of {window:,}, but the model's mask for these "
            f"{keys:,} tokens has no window."
        )
    if indices is not None and (mask.pairs is None or indices.shape[-1] < keys):
        raise PatternError(
            f"This model's attention selects its own keys (indices) among the {keys:,} tokens, "
            "which the kernel does not do."
        )


def check_no_weights_asked(keywords: Mapping[str, Any], config: Any) -> None:
    asked = keywords.get("output_attentions")
    if getattr(config, "output_attentions", False) if asked is None else asked:
        raise PatternError(
            "output_attentions asks for the attention weights, which the kernel never stores."
        )


def allowed_pairs(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """A 4-D mask as booleans of [batch, heads, queries, keys]; batch and heads may be 1."""
    shape = list(mask.shape)
    if (
        len(shape) != 4
        or shape[0] not in (1, batch)
        or shape[2:] not in ([1, keys], [queries, keys])
    ):
        raise PatternError(
            f"The attention_mask must be [batch, heads, {queries}, {keys}], not {shape}."
        )
    allowed = mask
    if mask.dtype != torch.bool:
        allowed = mask == 0
        if mask.requires_grad or not (allowed | (mask <= _HIGHEST_MASKING_VALUE)).all():
            raise PatternError(
                "The attention_mask adds a bias to the scores, which the kernel does not do. "
                "A mask may hold booleans, or 0 and -inf."
            )
    return allowed.expand(-1, -1, queries, -1)
