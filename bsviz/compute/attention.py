"""The public attention call: it checks its inputs, picks a back end and joins autograd."""

import math
import numbers
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from bsviz.compute.backends import Runner, resolve, runner_for
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import require_pattern

# A smaller one would round to 0 in float32.
_SMALLEST_SCALE = 1e-30


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: Pattern | Sequence[Pattern],
    scale: float | None = None,
    backend: str = "auto",
) -> Tensor:
    """Softmax attention over the pairs that `p` allows; differentiable in q, k and v.

    q is [batch, heads, tokens, head size]. k and v have as many heads, or a divisor of them that
    consecutive query heads share. `p` is one pattern, or a list with one for each query head.
    `scale` defaults to 1 / sqrt(head size). A query with no allowed key gives 0.
    `backend` is "triton", "torch", "interpreter", or "auto": Triton for GPU tensors, else PyTorch.
    """
    # Schedules are built with numpy, which torch.compile must not try to trace.
    run = torch.compiler.disable(_attention) if torch.compiler.is_compiling() else _attention
    output: Tensor = run(q, k, v, p, scale, backend)
    return output


def _attention(q: Tensor, k: Tensor, v: Tensor, p: Any, scale: Any, backend: str) -> Tensor:
    _check_tensors(q, k, v)
    patterns = _pattern_for_each_head(p, q)
    backend = resolve(backend, q.device, q.dtype, q.shape[3])
    if scale is None:
        scale = q.shape[3] ** -0.5
    elif not isinstance(scale, numbers.Real) or not math.isfinite(scale):
        raise PatternError(f"scale must be a finite number or None, not {scale!r}.")
    elif float(scale) < _SMALLEST_SCALE:
        # The kernels find a row's largest score before scaling it, which needs a positive scale.
        q, scale = (-q, -scale) if float(scale) <= -_SMALLEST_SCALE else (q * float(scale), 1.0)
    if len(q) == 0:
        return q + k.sum() + v.sum()

    runner = runner_for(patterns, q, k.shape[1], backend)
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        return _Attention.apply(runner, float(scale), q, k, v)
    with _context(runner, q):
        return runner.module.forward(runner.plan, float(scale), q, k, v)[0]


def _context(runner: Runner, tensor: Tensor) -> AbstractContextManager[Any]:
    if runner.backend == "triton":
        # Triton launches on the current device, wherever the tensors are.
        elsewhere = tensor.get_device() != torch.cuda.current_device()
        return torch.cuda.device(tensor.device) if elsewhere else nullcontext()
    if torch.amp.is_autocast_available(tensor.device.type):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, runner: Runner, scale: float, *inputs: Tensor) -> Tensor:
        with _context(runner, inputs[0]):
            results = runner.module.forward(runner.plan, scale, *inputs)
        context.runner, context.scale = runner, scale
        context.save_for_backward(*inputs, *results)
        return results[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        runner, saved = context.runner, context.saved_tensors
        with _context(runner, output_grad):
            grads = runner.module.backward(runner.plan, context.scale, *saved, output_grad)
        return None, None, *grads


def _check_tensors(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor) or tensor.ndim != 4:
            found = list(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise PatternError(
                f"{name} must be a tensor of [batch, heads, tokens, head size], not {found}."
            )
    if not (q.dtype == k.dtype == v.dtype and q.is_floating_point()):
        raise PatternError(
            f"q, k and v must share a floating-point dtype: {q.dtype}, {k.dtype}, {v.dtype}."
        )
    if not q.device == k.device == v.device:
        raise PatternError(f"q, k and v must share a device: {q.device}, {k.device}, {v.device}.")
    (batch, heads, *rest), key_heads = q.shape, k.shape[1]
    if not k.shape == v.shape == (batch, key_heads, *rest) or 0 in (heads, key_heads, rest[1]):
        raise PatternError(
            "q, k and v must agree in batch, tokens and head size, k and v in heads too, and have "
            f"heads and features: {list(q.shape)}, {list(k.shape)}, {list(v.shape)}."
        )
    if heads % key_heads:
        raise PatternError(f"k and v have {key_heads} heads, which does not divide q's {heads}.")


def _pattern_for_each_head(p: Any, q: Tensor) -> tuple[Pattern, ...]:
    _, heads, tokens, _ = q.shape
    given = tuple(p) if isinstance(p, (list, tuple)) else (p,)
    for pattern in given:
        if require_pattern(pattern).seq_len != tokens:
            raise PatternError(
                f"The tensors have {tokens} tokens, but the pattern has {pattern.seq_len}; "
                f"p.replace(seq_len={tokens}) makes one that fits."
            )
    if isinstance(p, Pattern):
        return given * heads
    if len(given) != heads:
        raise PatternError(
            f"p lists {len(given)} patterns, but q has {heads} heads; give one each."
        )
    return given
