"""The interpreter back end: it runs the functions of `launch` in Triton's interpreter, on the CPU.

The interpreter must be chosen before triton is imported. It patches triton for the whole process,
and it is not thread-safe. So it runs in a child process, which takes one call at a time.
"""

import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels.child import Child, connect
from bsviz_kernels.lists.records import ListPlan
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Plan
from bsviz_kernels.tiles import TooManyTilesError

_lock = threading.Lock()
_child: Child | None = None


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Applies `convert` to everything in nested tuples, and keeps the types of named ones."""
    if not isinstance(value, tuple):
        return convert(value)
    items = [_converted(each, convert) for each in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def _to_array(value: Any) -> Any:
    """Converts a tensor to a numpy array, which can be sent to another process."""
    if not isinstance(value, Tensor):
        return value
    # The interpreter's bfloat16 arithmetic is wrong, so it works in float32.
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()


def _to_tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _call(
    name: Literal["forward", "backward"], plan: Plan | ListPlan, options: Options, *tensors: Any
) -> list[Tensor]:
    """Runs one function of `launch` in the child process, and returns its results."""
    global _child
    request = _converted((name, plan, options, *tensors), _to_array)
    with _lock:
        if _child is None or not _child.alive:
            _child = Child(__name__, {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""})
        try:
            _child.send(request)
            reply = _child.receive()
        except BaseException:
            # After Ctrl-C, the next call would otherwise receive the answer to this one.
            _child.kill()
            raise
    if isinstance(reply, TooManyTilesError):
        raise reply
    if isinstance(reply, str):
        raise RuntimeError(f"The kernel failed in Triton's interpreter:\n{reply}")
    *results, pair_count = _converted(reply, _to_tensor)
    if options.pair_counter is not None:
        # The kernel added to the child's copy of the counter.
        options.pair_counter.copy_(pair_count)
    return [result.to(tensors[0].device) for result in results]


def forward(
    plan: Plan | ListPlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """Takes and returns the same tensors as `launch.forward`."""
    output, lse = _call("forward", plan, options, query, key, value)
    return output.to(query.dtype), lse


def backward(
    plan: Plan | ListPlan,
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    results: Sequence[Tensor],
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """Takes and returns the same tensors as `launch.backward`."""
    *grads, deltas = _call(
        "backward", plan, options, query, key, value, tuple(results), output_grad
    )
    return *(grad.to(query.dtype) for grad in grads), deltas


def _serve() -> None:
    requests, reply = connect()
    # Only the child process may import triton through this module.
    from bsviz_kernels import launch, triton_internals

    triton_internals.fix_interpreter_loop_bounds()
    for request in requests:
        try:
            name, plan, options, *tensors = _converted(request, _to_tensor)
            results = getattr(launch, name)(plan, options, *tensors)
            answer = _converted((*results, options.pair_counter), _to_array)
        except TooManyTilesError as error:
            answer = error
        except Exception:
            answer = traceback.format_exc()
        reply(answer)


if __name__ == "__main__":
    _serve()
