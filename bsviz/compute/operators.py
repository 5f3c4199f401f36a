"""Registers the attention calls as PyTorch operators, which torch.compile keeps in its graph.

`torch.ops.bsviz.attention` and `torch.ops.bsviz.selected_attention` take the fields of `Inputs`, then
those of `Call`. They return what `Backend.forward` does. An operator cannot take a `Pattern`, so it
takes the patterns' handles. torch.compile treats those like any int: once one has changed, it compiles
a graph that serves all values.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bsviz.compute.calls import Call, Inputs, Selection
from bsviz.compute.derivatives import refuse_second_derivative
from bsviz.compute.runners import Patterns
from bsviz.pattern import Pattern, handles
from bsviz_kernels.device_schedule import in_compiled_code

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, "
    "Tensor? sinks, Tensor? query_starts, Tensor? spans, Tensor? blocks"
)
_SETTINGS = (
    "SymInt? query_start, float? scale, float? softcap, str backend, bool return_lse, "
    "bool deterministic=True"
)
_RESULTS = "Tensor output, Tensor lse, Tensor output_grad, Tensor lse_grad"
_RESULT_COUNT = _RESULTS.count("Tensor")
_INPUT_COUNT = len(Inputs._fields)

# torch.compile runs this method while it traces, instead of tracing it.
torch.compiler.assume_constant_result(Pattern._keep_for_traced_code)


def _handles(patterns: Patterns) -> tuple[list[int], list[int]]:
    """Returns the handle of each pattern, and how many patterns each sample has."""
    listed = [pattern for sample in patterns for pattern in sample]
    if torch.compiler.is_compiling():
        for pattern in listed:
            pattern._keep_for_traced_code()
    return [pattern._handle for pattern in listed], [len(sample) for sample in patterns]


def _patterns(listed: list[int], counts: list[int]) -> Patterns:
    found = map(handles.find, listed)
    return tuple(tuple(itertools.islice(found, count)) for count in counts)


def _define(name: str, sparsity_schema: str, read_sparsity: Callable[..., Any]) -> Any:
    """Defines an operator and its backward pass. `read_sparsity` builds `Call.sparsity`."""

    def parsed(arguments: tuple[Any, ...]) -> tuple[Call, Inputs]:
        # PyTorch leaves out a last argument that has its default, so they are counted from the first.
        first_setting = _INPUT_COUNT + len(sparsity_schema.split(","))
        sparsity = read_sparsity(*arguments[_INPUT_COUNT:first_setting])
        return Call(sparsity, *arguments[first_setting:]), Inputs(*arguments[:_INPUT_COUNT])

    @in_compiled_code()
    def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
        call, inputs = parsed(arguments)
        output, lse = call.forward(inputs)
        return output.contiguous(), lse.contiguous()

    @in_compiled_code()
    def backward(*arguments: Any) -> list[Tensor]:
        call, inputs = parsed(arguments[_RESULT_COUNT:])
        return [each.contiguous() for each in call.backward(inputs, arguments[:2], arguments[2:4])]

    parameters = f"{_INPUTS}, {sparsity_schema}, {_SETTINGS}"
    forward_operator = torch.library.custom_op(
        f"bsviz::{name}", forward, mutates_args=(), schema=f"({parameters}) -> (Tensor, Tensor)"
    )
    backward_operator = torch.library.custom_op(
        f"bsviz::{name}_backward",
        backward,
        mutates_args=(),
        schema=f"({_RESULTS}, {parameters}) -> Tensor[]",
    )

    def gradients(context: Any, *result_grads: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output, lse = context.saved_tensors
        grads = backward_operator(output, lse, *result_grads, *inputs, *context.others)
        return *grads, *[None] * (len(inputs) + len(context.others) - len(grads))

    forward_operator.register_fake(_empty_results)
    forward_operator.register_autograd(gradients, setup_context=_save_for_backward)
    backward_operator.register_fake(_empty_gradients)
    backward_operator.register_autograd(refuse_second_derivative)
    return forward_operator


def _empty_results(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty(q.shape[:3], dtype=torch.promote_types(q.dtype, torch.float32))
    return q.new_empty((*q.shape[:3], v.shape[3])), lse


def _empty_gradients(*arguments: Any) -> list[Tensor]:
    inputs = Inputs(*arguments[_RESULT_COUNT : _RESULT_COUNT + _INPUT_COUNT])
    return [each.new_empty(each.shape) for each in inputs.differentiable]


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_INPUT_COUNT], *output)
    ctx.others = inputs[_INPUT_COUNT:]


_attention = _define("attention", "SymInt[] handles, int[] counts", _patterns)
_selected_attention = _define(
    "selected_attention", "int block_size, int query_block, bool causal", Selection
)


def apply(call: Call, inputs: Inputs) -> tuple[Tensor, Tensor]:
    sparsity, *settings = call
    if isinstance(sparsity, Selection):
        return _selected_attention(*inputs, *sparsity, *settings)
    return _attention(*inputs, *_handles(sparsity), *settings)
