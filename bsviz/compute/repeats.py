"""Remembers recent calls with no options, so that a repeat skips the checks and the plan's look-up.

For small inputs, those take longer on the host than the kernel takes on a GPU.
"""

import weakref
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from bsviz.compute.calls import Call, Inputs
from bsviz.compute.derivatives import inside_transform, run_with_autograd
from bsviz.compute.dispatch import is_traced
from bsviz.compute.runners import AnyRunner, portable_only
from bsviz.pattern import Pattern

_MAX_ENTRIES = 256
# Runners are held weakly, so that the cache of plans frees their memory when it evicts them.
_known: dict[Hashable, tuple[Call, weakref.ref[AnyRunner]]] = {}


def signature(q: Any, k: Any, v: Any, p: Any, scale: Any, backend: Any) -> Hashable | None:
    """All that the checks and the plan depend on, or None if the call is not worth remembering."""
    is_usual = type(q) is type(k) is type(v) is Tensor and type(p) is Pattern
    if not is_usual or is_traced(q) or inside_transform():
        return None
    if type(backend) is not str or not (scale is None or type(scale) is float):
        return None
    tensors = q.shape, k.shape, v.shape, q.dtype, k.dtype, v.dtype, q.device, k.device, v.device
    return p.digest, scale, backend, portable_only(), tensors


def run_again(signature: Hashable, q: Tensor, k: Tensor, v: Tensor) -> Tensor | None:
    """The output, or None if no call with this signature is remembered."""
    if (known := _known.get(signature)) is None or (runner := known[1]()) is None:
        return None
    return run_with_autograd(known[0], Inputs(q, k, v), runner)[0]


def remember(signature: Hashable, call: Call, inputs: Inputs) -> None:
    """Call it after the call has run, if the checks left q, k and v as they were."""
    # A fallback from "auto" to PyTorch is not remembered, so that it warns again.
    if not inputs.q.numel() or (inputs.q.is_cuda and call.backend_for(inputs) != "triton"):
        return
    if len(_known) >= _MAX_ENTRIES:
        _known.clear()
    _known[signature] = call, weakref.ref(call.runner(inputs))
