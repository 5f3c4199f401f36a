"""Registers a layer's attention as one PyTorch operator, which torch.compile keeps in its graph.

The operator reads the padding and the packed documents when the graph runs, so that new ones need
no new graph. CUDA graphs cannot record that, and torch.compile records the rest around it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bsviz.compute.derivatives import refuse_second_derivative
from bsviz.integrations.transformers.combined import LayerPatterns, traced_layer
from bsviz.integrations.transformers.operands import Operands, Packing
from bsviz.integrations.transformers.own_mask import OwnMask
from bsviz.integrations.transformers.patch_state import current_layer
from bsviz.integrations.transformers.rows import Rows
from bsviz.integrations.transformers.running import attend

_TENSORS = (
    "Tensor q, Tensor k, Tensor v, Tensor? sinks, Tensor? position_ids, Tensor? cu_seq_lens, "
    "Tensor? real, Tensor? links, Tensor? pairs, Tensor? first_query_tensor"
)
_SETTINGS = (
    "SymInt? first_query, SymInt first_key, SymInt? radius, SymInt? chunk, bool causal, "
    "bool is_described, str patterns, float? scale, float? softcap, str backend"
)
_TENSOR_COUNT = _TENSORS.count("Tensor")


def _prepared(q: Tensor, k: Tensor, v: Tensor, sinks: Any, *others: Any) -> Callable[..., Tensor]:
    """Takes the operator's arguments, and returns it as a function of its differentiable ones."""
    position_ids, cu_seq_lens, real, links, pairs, first_query_tensor, *settings = others
    first_query, first_key, radius, chunk, causal, is_described, key, *options = settings
    if first_query_tensor is not None:
        first_query = first_query_tensor
    mask = OwnMask(causal, first_query, first_key, radius, chunk, real, links, pairs, is_described)
    rows, packing = (
        Rows(mask, q.shape[0], q.shape[2], k.shape[2]),
        Packing(position_ids, cu_seq_lens),
    )

    def run(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None = None) -> Tensor:
        output = attend(Operands(q, k, v, sinks, *options), traced_layer(key), rows, packing)
        return output.transpose(1, 2).contiguous()

    return run


def _forward(*arguments: Any) -> Tensor:
    current_layer.used_pattern = True
    return _prepared(*arguments)(*arguments[:4])


def _backward(output_grad: Tensor, *arguments: Any) -> list[Tensor]:
    """It repeats the forward pass, because an operator can save only tensors of known shapes."""
    inputs = [each for each in arguments[:4] if each is not None]
    pullback = torch.func.vjp(_prepared(*arguments), *inputs)[1]
    return [each.contiguous() for each in pullback(output_grad)]


def _define(name: str, function: Any, schema: str) -> Any:
    tags = (torch.Tag.cudagraph_unsafe,)
    return torch.library.custom_op(name, function, mutates_args=(), schema=schema, tags=tags)


def _empty_output(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensor:
    return q.new_empty((q.shape[0], q.shape[2], q.shape[1], v.shape[3]))


def _empty_gradients(output_grad: Tensor, *arguments: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in arguments[:4] if each is not None]


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:_TENSOR_COUNT])
    ctx.settings = inputs[_TENSOR_COUNT:]


def _gradients(context: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    arguments = *context.saved_tensors, *context.settings
    grads = _backward_operator(output_grad, *arguments)
    return *grads, *[None] * (len(arguments) - len(grads))


_operator = _define("bsviz::layer_attention", _forward, f"({_TENSORS}, {_SETTINGS}) -> Tensor")
_backward_operator = _define(
    "bsviz::layer_attention_backward",
    _backward,
    f"(Tensor output_grad, {_TENSORS}, {_SETTINGS}) -> Tensor[]",
)
_operator.register_fake(_empty_output)
_operator.register_autograd(_gradients, setup_context=_save_for_backward)
_backward_operator.register_fake(_empty_gradients)
_backward_operator.register_autograd(refuse_second_derivative)


def traced_attention(
    operands: Operands, patterns: LayerPatterns, mask: OwnMask, packing: Packing
) -> Tensor:
    """Like `attend`, but returns [batch, queries, heads, the values' head size]."""
    is_tensor = isinstance(mask.first_query, Tensor)
    first_query = (mask.first_query, None) if is_tensor else (None, mask.first_query)
    output: Tensor = _operator(
        *operands[:4],
        *packing,
        *(mask.real, mask.links, mask.pairs, *first_query, mask.first_key),
        *(mask.radius, mask.chunk, mask.causal, mask.is_described, patterns.key),
        *operands[4:],
    )
    return output
