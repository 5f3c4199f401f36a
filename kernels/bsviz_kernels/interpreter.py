"""Runs `launch`'s functions in Triton's interpreter, on CPU tensors.

The interpreter must be chosen before triton is imported, patches triton for the whole process and
is not thread-safe. So it lives in a child process, which takes one call at a time.
"""

import threading
import traceback
from typing import Any

import torch
from torch import Tensor

from bsviz_kernels.child import Child, connect
from bsviz_kernels.plan import Plan

_lock = threading.Lock()
_child: Child | None = None


def _call(name: str, plan: Plan, scale: float, tensors: tuple[Tensor, ...]) -> list[Tensor]:
    """The function's results, followed by its integer arguments as the kernel left them."""
    global _child
    # The interpreter's bfloat16 arithmetic is wrong, so it works in float32.
    arrays = [
        (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()
        for tensor in tensors
    ]
    with _lock:
        if _child is None or not _child.alive:
            _child = Child(__name__, {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""})
        try:
            _child.send((name, plan, scale, arrays))
            reply = _child.receive()
        except BaseException:
            # After Ctrl-C its late answer would be taken for the next call's.
            _child.kill()
            raise
    if isinstance(reply, str):
        raise RuntimeError(f"The kernel failed in Triton's interpreter:\n{reply}")
    return [torch.from_numpy(array).to(tensors[0].device) for array in reply]


def forward(
    plan: Plan,
    scale: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pair_counter: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    counters = () if pair_counter is None else (pair_counter,)
    output, log_sums, *counts = _call("forward", plan, scale, (query, key, value, *counters))
    for counter, count in zip(counters, counts, strict=True):
        counter.copy_(count)
    return output.to(query.dtype), log_sums


def backward(plan: Plan, scale: float, *tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(grad.to(tensors[0].dtype) for grad in _call("backward", plan, scale, tensors))


def _mend_loop_bounds() -> None:
    """Triton 3.6 calls int() on a one-element array for a loop bound, which numpy 2.4 refuses."""
    import triton
    from triton.runtime import interpreter

    if not triton.__version__.startswith("3.6."):
        return
    patch = interpreter._patch_lang_tensor

    def mended(tensor: type, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = mended


def _speed_up_helper_calls() -> None:
    """The interpreter patches the whole language anew at each call of a helper, which takes a third
    of its time. A launch has patched it already, so once for each helper is enough."""
    from triton.runtime.interpreter import InterpretedFunction

    if not hasattr(InterpretedFunction, "rewrite"):
        return
    patch_and_call, seen = InterpretedFunction.__call__, set()

    def call(helper: Any, *args: Any, **kwargs: Any) -> Any:
        if helper.fn in seen:
            return helper.rewrite()(*args, **kwargs)
        seen.add(helper.fn)
        return patch_and_call(helper, *args, **kwargs)

    InterpretedFunction.__call__ = call


def _serve() -> None:
    requests, reply = connect()
    _mend_loop_bounds()
    _speed_up_helper_calls()
    from bsviz_kernels import launch

    for name, plan, scale, arrays in requests:
        answer: Any
        try:
            tensors = [torch.from_numpy(array) for array in arrays]
            results = getattr(launch, name)(plan, scale, *tensors)
            counters = [tensor for tensor in tensors if not tensor.is_floating_point()]
            answer = [tensor.numpy() for tensor in (*results, *counters)]
        except Exception:
            answer = traceback.format_exc()
        reply(answer)


if __name__ == "__main__":
    _serve()
