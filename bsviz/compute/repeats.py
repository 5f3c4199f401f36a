"""Remembers recent calls, so that a repeat skips the checks and the plan's look-up.

For small inputs, those take longer on the host than the kernel takes on a GPU. Calls with
`query_start`, `spans`, `sinks`, `softcap` or `return_lse` are not remembered.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from bsviz.compute.calls import Call, Inputs
from bsviz.compute.derivatives import inside_transform, run_with_autograd
from bsviz.compute.dispatch import is_traced
from bsviz.compute.runners import AnyRunner, portable_only
from bsviz.pattern import Pattern
from bsviz_kernels.operands import ALIGNMENT
from bsviz_kernels.options import Options

_MAX_ENTRIES = 256


class _Known(NamedTuple):
    """The references are weak, so that the cache of plans frees a plan's memory when it evicts it."""

    call: Call
    options: Options
    runner: weakref.ref[AnyRunner]
    launch: weakref.ref[Callable[..., Tensor]] | None
    """On a GPU, the forward pass bound to these strides. It records nothing for autograd."""


_known: dict[Hashable, _Known] = {}


def signature(
    q: Any, k: Any, v: Any, p: Any, scale: Any, backend: Any, deterministic: Any
) -> Hashable | None:
    """All that the checks and the plan depend on, or None if the call must not be remembered."""
    is_usual = type(q) is type(k) is type(v) is Tensor and type(p) is Pattern
    if not is_usual or is_traced(q) or inside_transform() or type(deterministic) is not bool:
        return None
    if type(backend) is not str or not (scale is None or type(scale) is float):
        return None
    tensors = q.shape, k.shape, v.shape, q.dtype, k.dtype, v.dtype, q.device, k.device, v.device
    strides = q.stride(), k.stride(), v.stride()
    return p.digest, scale, backend, deterministic, portable_only(), tensors, strides


def run_again(signature: Hashable, q: Tensor, k: Tensor, v: Tensor) -> Tensor | None:
    """The output, or None if no call with this signature is remembered."""
    if (known := _known.get(signature)) is None:
        return None
    if known.launch and (launch := known.launch()) and _can_launch(q, k, v):
        return launch(known.options, q, k, v)
    if (runner := known.runner()) is None:
        return None
    return run_with_autograd(known.call, Inputs(q, k, v), runner)[0]


def _can_launch(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Checks what the signature does not hold: derivatives, addresses and the current device."""
    if (q.requires_grad or k.requires_grad or v.requires_grad) and torch.is_grad_enabled():
        return False
    if (q.data_ptr() | k.data_ptr() | v.data_ptr()) % ALIGNMENT:
        return False
    has_no_tangent = unpack_dual(q)[1] is unpack_dual(k)[1] is unpack_dual(v)[1] is None
    return has_no_tangent and q.get_device() == torch.cuda.current_device()


def remember(signature: Hashable, call: Call, inputs: Inputs) -> None:
    """Use it after `attention` has run, if the checks left q, k and v as they were."""
    # PyTorch on a GPU may be a fallback from "auto", which must warn again. Empty inputs have no plan.
    if not inputs.q.numel() or (inputs.q.is_cuda and call.backend_for(inputs) != "triton"):
        return
    if len(_known) >= _MAX_ENTRIES:
        _known.clear()
    runner, options = call.runner(inputs), call.options(inputs)
    launch = runner.bound_forward(options, *inputs[:3])
    _known[signature] = _Known(call, options, weakref.ref(runner), launch and weakref.ref(launch))
