"""The attention function that transformers calls in each layer of a patched model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from bsviz.compute.checks import in_one_dtype
from bsviz.errors import PatternError
from bsviz.integrations.transformers.arguments import POSITION_IDS, check_keywords, check_own_limits
from bsviz.integrations.transformers.combined import LayerPatterns
from bsviz.integrations.transformers.models import IMPLEMENTATION, is_causal_attention
from bsviz.integrations.transformers.operands import Operands, Packing
from bsviz.integrations.transformers.operators import traced_attention
from bsviz.integrations.transformers.own_mask import OwnMask, describe_mask
from bsviz.integrations.transformers.patch_state import (
    Observer,
    active_patch,
    current_layer,
    number_of,
)
from bsviz.integrations.transformers.rows import Rows, rows_of
from bsviz.integrations.transformers.running import attend


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, _attention)
    AttentionMaskInterface.register(IMPLEMENTATION, describe_mask)


def _no_pattern_error(module: Any) -> PatternError:
    shared = "shares its config object with a patched model, or was built from one"
    if is_causal_attention(module):
        return PatternError(
            f"This model has no pattern, but it {shared}. Give each model its own copy of the config "
            "before patching."
        )
    return PatternError(
        f"{type(module).__name__} has no pattern. It ran as cross-attention or in the encoder of a "
        f"model with a decoder, which cannot take one; or its model {shared}."
    )


def _own_mask(module: Any, mask: Any, patterns: LayerPatterns, is_causal: bool | None) -> OwnMask:
    by_layer = bool(getattr(module, "is_causal", True))
    if not isinstance(mask, OwnMask):
        if mask is not None and not isinstance(mask, Tensor):
            raise PatternError(f"The attention_mask must be a tensor, not {type(mask).__name__}.")
        first_query, first_key = current_layer.offsets or (None, 0)
        causal = by_layer if is_causal is None else is_causal
        mask = OwnMask(causal, first_query, first_key, pairs=mask)
    if by_layer and patterns.causal and (is_causal is False or not mask.causal):
        raise PatternError("is_causal=False asks for later tokens, which a causal pattern hides.")
    if is_causal is not None and is_causal != mask.causal:
        raise PatternError(f"is_causal={is_causal} contradicts the model's own mask.")
    if mask.causal and not patterns.is_all_causal:
        raise PatternError("The model's mask is causal, but the pattern is not. Make it causal.")
    return mask


def _packing(options: dict[str, Any], queries: int) -> Packing:
    if queries == 1:
        return Packing()
    ids = options.get("position_ids", options.get(POSITION_IDS))
    is_plain = ids is not None and ids.ndim == 2 and ids.shape[1] == queries
    lengths, key_lengths = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    if key_lengths is not None:
        if lengths is None:
            raise PatternError("The attention was given cu_seq_lens_k without cu_seq_lens_q.")
        lengths = torch.cat([lengths, key_lengths])
    return Packing(ids if is_plain else None, lengths)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    scaling: float | None = None,
    dropout: float = 0.0,
    **options: Any,
) -> tuple[Tensor, None]:
    """q, k and v are [batch, heads, tokens, head size]. The output is [batch, tokens, heads, head
    size]. torch.compile traces this function.
    """
    state = active_patch(module)
    if state is None:
        raise _no_pattern_error(module)
    check_keywords(options)
    if dropout:
        raise PatternError(
            "The kernel has no dropout. Call model.eval(), or load the model with an attention "
            "dropout of 0. In most configs, that setting is attention_dropout, "
            "attention_probs_dropout_prob or attn_pdrop."
        )
    patterns = state.patterns[number_of(module) % len(state.patterns)]
    if patterns.count > query.shape[1]:
        raise PatternError(
            f"Layer {number_of(module)} of the stack has {patterns.count} heads, but the model only "
            f"{query.shape[1]}."
        )
    mask = _own_mask(module, attention_mask, patterns, options.get("is_causal"))
    check_own_limits(options, mask, key.shape[2])
    query, key, value = in_one_dtype(query, key, value)
    sinks, softcap = options.get("s_aux"), options.get("softcap")
    operands = Operands(query, key, value, sinks, scaling, softcap, state.backend)
    packing = _packing(options, query.shape[2])
    is_traced = torch.compiler.is_compiling()
    if is_traced and current_layer.evicting_cache is None and state.observer is None:
        return traced_attention(operands, patterns, mask, packing), None
    return _run(module, operands, patterns, mask, packing, state.observer), None


@torch.compiler.disable
def _run(
    module: Any,
    operands: Operands,
    patterns: LayerPatterns,
    mask: OwnMask,
    packing: Packing,
    observer: Observer | None,
) -> Tensor:
    cache = current_layer.evicting_cache
    layer = None if cache is None else cache.take_updated_layer()
    keys = operands.k.shape[2] if layer is None else layer.get_seq_length()
    rows = rows_of(mask, operands.q.shape[0], operands.q.shape[2], keys)
    if observer:
        _observe(observer, number_of(module), operands, rows)
    output = (attend if layer is None else layer.attend)(operands, patterns, rows, packing)
    current_layer.used_pattern = True
    return output.transpose(1, 2).contiguous()


def _observe(observer: Observer, number: int, operands: Operands, rows: Rows) -> None:
    q, k, v, sinks, scale, softcap, _ = operands
    tokens = np.arange(rows.queries)
    pairs = rows.allows(tokens, tokens[None])[0] if rows.pairs is None else rows.pairs[0, 0]
    is_causal = np.array_equal(pairs, np.tri(rows.queries, dtype=bool))
    extras = {"softcap": softcap, "sinks": sinks, "own_pairs": None if is_causal else pairs}
    given = {name: value for name, value in extras.items() if value is not None}
    observer(number, q, k, v, q.shape[3] ** -0.5 if scale is None else scale, **given)
