"""Runs a checked call: as a PyTorch operator if something is tracing it, and otherwise directly."""

import math

import torch
from torch import Tensor

from bsviz.compute import operators
from bsviz.compute.calls import Call, Inputs
from bsviz.compute.derivatives import differentiable_attention, has_tangent, inside_transform
from bsviz_kernels.options import EMPTY_LSE

# make_fx and selective checkpointing use dispatch modes, which no public function reports. If PyTorch
# removes this private one, every call takes the slower way through the operator.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def run(call: Call, inputs: Inputs) -> Tensor | tuple[Tensor, Tensor]:
    """Returns the output, and with `call.return_lse` also the natural log-sum-exp."""
    has_no_slots = inputs.blocks is not None and inputs.blocks.numel() == 0
    if inputs.q.numel() == 0 or inputs.k.numel() == 0 or has_no_slots:
        if not is_traced(inputs.q) and not inside_transform():
            call.check(inputs)
        output, lse = _without_pairs(inputs)
        return (output, lse) if call.return_lse else output
    if not is_traced(inputs.q):
        output, log2_lse = differentiable_attention(call, inputs)
    elif inside_transform() or has_tangent(inputs):
        # The operators would silently drop a tangent, so this runs outside any compiled graph.
        output, log2_lse = torch.compiler.disable(differentiable_attention)(call, inputs)
    else:
        output, log2_lse = operators.apply(call, inputs)
    if not call.return_lse:
        return output
    return output, (log2_lse * math.log(2)).masked_fill(log2_lse == EMPTY_LSE, -math.inf).float()


def is_traced(q: Tensor) -> bool:
    """An operator adds to a call's host time, so it is used only where a tracer must see it."""
    if torch.compiler.is_compiling():
        return True
    return type(q) not in _PLAIN_TYPES or q.is_meta or _dispatch_modes() > 0


def _without_pairs(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The results when there are no samples, queries, keys or slots."""
    q, v, sinks = inputs.q, inputs.v, inputs.sinks
    # A sum of nothing is 0, and it links the results to the inputs for autograd.
    zero = sum(each[..., :0].sum().to(q.dtype) for each in inputs.differentiable) + q.new_zeros(())
    lse = zero.float().expand(q.shape[:3]) + (
        -math.inf if sinks is None else sinks[..., None].float()
    )
    return q.new_zeros((*q.shape[:3], v.shape[3])) + zero, lse
