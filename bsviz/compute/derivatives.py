"""Runs a call under autograd, and under the transforms of `torch.func`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from bsviz.compute.calls import Call, Inputs
from bsviz.compute.runners import AnyRunner
from bsviz.errors import PatternError
from bsviz_kernels.lists.records import ListPlan

Tensors = tuple[Tensor, ...]

# `torch.autograd.Function.apply` makes the same test, which has no public name. If PyTorch removes
# it, every call takes the slower path that is also valid inside a transform.
inside_transform = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_INPUT_COUNT = len(Inputs._fields)


def differentiable_attention(call: Call, inputs: Inputs) -> Tensors:
    """Returns what `Call.forward` does, and records it for autograd."""
    if inside_transform():
        return _TransformedAttention.apply(call, *inputs)
    return run_with_autograd(call, inputs, call.runner(inputs))


def run_with_autograd(call: Call, inputs: Inputs, runner: AnyRunner) -> Tensors:
    """Like `differentiable_attention`, outside the transforms of `torch.func`."""
    q, k, v, sinks = inputs[:4]
    if torch.is_grad_enabled() and (
        q.requires_grad
        or k.requires_grad
        or v.requires_grad
        or (sinks is not None and sinks.requires_grad)
    ):
        return _Attention.apply(call, runner, *inputs)
    # A kernel reads only the values of a dual tensor, so it would silently drop the tangent.
    if has_tangent(inputs):
        _require_forward_mode(call, inputs)
    return call.forward(inputs, runner)


def has_tangent(inputs: Inputs) -> bool:
    return any(unpack_dual(each).tangent is not None for each in inputs.differentiable)


def _require_forward_mode(call: Call, inputs: Inputs) -> None:
    if (backend := call.backend_for(inputs)) != "torch":
        raise PatternError(
            f"The {backend} back end has no forward-mode derivative (jvp, jacfwd, dual "
            'tensors). Use reverse mode, or pass backend="torch".'
        )


def _gradients(call: Call, *tensors: Any) -> Tensors:
    """Takes the inputs, the two results, and the two results' gradients."""
    *inputs, output, lse, output_grad, lse_grad = tensors
    return call.backward(Inputs(*inputs), (output, lse), (output_grad, lse_grad))


def _tangents(call: Call, *tensors: Any) -> Tensors:
    """Takes the inputs, then the tangents of the differentiable ones."""
    inputs, tangents = Inputs(*tensors[:_INPUT_COUNT]), tensors[_INPUT_COUNT:]
    _require_forward_mode(call, inputs)

    def forward(*primals: Tensor) -> Tensors:
        return call.forward(Inputs(*primals, *inputs[len(primals) :]))

    primals = tuple(each.contiguous() for each in inputs.differentiable)
    return torch.func.jvp(forward, primals, tangents)[1]


def _for_each_argument(grads: Tensors) -> tuple[Tensor | None, ...]:
    """Fills in None for the call and for the inputs that have no gradient."""
    return None, *grads, *[None] * (_INPUT_COUNT - len(grads))


def refuse_second_derivative(*unused: Any) -> NoReturn:
    raise PatternError(
        "attention can be differentiated only once, so it has no second derivative "
        "(a Hessian, or the gradient of a gradient)."
    )


class _Attention(torch.autograd.Function):
    """Attention for plain autograd. It has less overhead per call than `_TransformedAttention`."""

    @staticmethod
    def forward(context: Any, call: Call, runner: AnyRunner, *tensors: Any) -> Tensors:
        inputs = Inputs(*tensors)
        results = call.forward(inputs, runner)
        context.save_for_backward(*inputs, *results)
        # Zeros for the gradient of an lse that nobody asked for would cost a launch.
        context.set_materialize_grads(call.return_lse)
        # A list runner holds input tensors, which activation checkpointing wants to free.
        context.call, context.runner = call, None if isinstance(runner.plan, ListPlan) else runner
        return results

    @staticmethod
    def backward(context: Any, *result_grads: Tensor) -> tuple[Tensor | None, ...]:
        if result_grads[0] is None:
            return None, *_for_each_argument(())
        call, saved = context.call, context.saved_tensors
        if torch.is_grad_enabled() or inside_transform():
            grads = _Derivative.apply(partial(_gradients, call), *saved, *result_grads)
        else:
            grads = call.backward(Inputs(*saved[:-2]), saved[-2:], result_grads, context.runner)
        return None, *_for_each_argument(grads)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> NoReturn:
        raise PatternError(
            "attention cannot take dual tensors that also require gradients. Use torch.func.jvp."
        )


def _over_larger_batch(
    apply: Callable[..., Tensors], size: int, axes: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensors, int]:
    """Implements vmap by folding the mapped axis, of `size` entries, into the batch axis."""
    if size == 0:
        raise PatternError("attention cannot be mapped by vmap over an axis with no entries.")

    def folded(tensor: Tensor | None, axis: int | None) -> Tensor | None:
        if tensor is None:
            return None
        stacked = tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        return stacked.flatten(0, 1).contiguous()

    operation, *tensors = arguments
    results = apply(operation, *map(folded, tensors, axes[1:]))
    return tuple(result.unflatten(0, (size, -1)) for result in results), 0


class _TransformedAttention(torch.autograd.Function):
    """Attention in the form that the transforms of `torch.func` need."""

    @staticmethod
    def forward(call: Call, *tensors: Any) -> Tensors:
        return call.forward(Inputs(*tensors))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        context.call, *tensors = inputs
        context.save_for_backward(*tensors, *output)
        context.save_for_forward(*tensors, *output)

    @staticmethod
    def backward(context: Any, *result_grads: Tensor) -> tuple[Tensor | None, ...]:
        derivative = partial(_gradients, context.call)
        return _for_each_argument(
            _Derivative.apply(derivative, *context.saved_tensors, *result_grads)
        )

    @staticmethod
    def jvp(context: Any, unused: None, *tangents: Tensor) -> Any:
        inputs = Inputs(*context.saved_tensors[:_INPUT_COUNT])
        given = tangents[: len(inputs.differentiable)]
        return _Derivative.apply(partial(_tangents, context.call), *inputs, *given)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensors, int]:
        return _over_larger_batch(_TransformedAttention.apply, info.batch_size, axes, *arguments)


class _Derivative(torch.autograd.Function):
    """Computes a first derivative on plain tensors, and refuses to be differentiated again."""

    @staticmethod
    def forward(derivative: Callable[..., Tensors], *tensors: Tensor) -> Tensors:
        return derivative(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        """Nothing is saved, since there is no second derivative."""

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> NoReturn:
        refuse_second_derivative()

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> NoReturn:
        refuse_second_derivative()

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensors, int]:
        return _over_larger_batch(_Derivative.apply, info.batch_size, axes, *arguments)
