"""Checks the arguments that the attention calls share. torch.compile can trace all of it."""

import numbers
from typing import Any

import torch
from torch import Tensor

from bsviz.compute.execution import BACKENDS
from bsviz.errors import PatternError

# Factors outside this range would round to 0 or to infinity in float32.
_SMALLEST_FACTOR, _LARGEST_FACTOR = 1e-30, 1e30
_INDEX_DTYPES = (torch.int32, torch.int64)


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    return type(value).__name__


def check_heads(q: Tensor, k: Tensor, v: Tensor | None = None) -> None:
    """Checks the shapes and devices of q, k and v, apart from their numbers of tokens."""
    for name, tensor in (("q", q), ("k", k)) if v is None else (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor) or tensor.ndim != 4:
            found = list(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise PatternError(
                f"{name} must be a tensor of [batch, heads, tokens, head size], not {found}."
            )
        if tensor.device != q.device:
            raise PatternError(
                f"The tensors must share a device, but q is on {q.device} and {name} on "
                f"{tensor.device}."
            )
    (batch, heads, _, head_size), (key_batch, key_heads, key_len, key_size) = q.shape, k.shape
    if batch != key_batch or head_size != key_size or heads < 1 or key_heads < 1 or head_size < 1:
        raise PatternError(
            "q and k must agree in batch and head size, and their heads and head size must be at "
            f"least 1. The shapes are {list(q.shape)} and {list(k.shape)}."
        )
    if heads % key_heads:
        raise PatternError(f"k has {key_heads} heads, which does not divide q's {heads}.")
    if v is not None and (v.shape[:3] != (batch, key_heads, key_len) or v.shape[3] < 1):
        raise PatternError(
            "k and v must agree in batch, heads and tokens, and v's head size must be at least 1. "
            f"The shapes are {list(k.shape)} and {list(v.shape)}."
        )


def in_one_dtype(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Under autocast, mixed dtypes are cast as SDPA casts them, which leaves float64 alone."""
    q = tensors[0]
    if q.dtype == tensors[1].dtype == tensors[-1].dtype and q.is_floating_point():
        return tensors
    dtypes, device = [tensor.dtype for tensor in tensors], q.device.type
    castable = all(dtype.is_floating_point and dtype != torch.float64 for dtype in dtypes)
    if castable and device != "meta" and torch.is_autocast_enabled(device):
        return tuple(tensor.to(torch.get_autocast_dtype(device)) for tensor in tensors)
    names = "q, k and v" if len(tensors) == 3 else "q and k"
    raise PatternError(f"{names} must share a floating-point dtype: {', '.join(map(str, dtypes))}.")


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, (float, int, numbers.Real))
    return is_real and -float("inf") < value < float("inf")


def positive_scale(q: Tensor, scale: Any) -> tuple[Tensor, float | None]:
    """The kernels find a row's largest score before scaling it, which needs a positive scale."""
    if scale is None:
        return q, None
    if not _is_number(scale):
        raise PatternError(f"scale must be a finite number or None, not {scale!r}.")
    scale = float(scale)
    if scale >= _SMALLEST_FACTOR:
        return q, scale
    return (-q, -scale) if scale <= -_SMALLEST_FACTOR else (q * scale, 1.0)


def checked_softcap(softcap: Any) -> float | None:
    if softcap is None:
        return None
    is_number = _is_number(softcap) and not isinstance(softcap, bool)
    if not is_number or not _SMALLEST_FACTOR <= float(softcap) <= _LARGEST_FACTOR:
        raise PatternError(f"softcap must be a positive finite number or None, not {softcap!r}.")
    return float(softcap)


def checked_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise PatternError(f"{name} must be True or False, not {value!r}.")
    return value


def checked_backend(backend: Any) -> str:
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise PatternError(f"backend is {backend!r}; use one of {', '.join(BACKENDS)}.")
    return backend


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, torch.SymInt, numbers.Integral)) and not isinstance(value, bool)


def checked_size(name: str, value: Any) -> int:
    if not _is_integer(value) or not 1 <= value <= 2**30:
        raise PatternError(f"{name} must be a whole number from 1 to {2**30:,}, not {value!r}.")
    return int(value)


def _check_device(name: str, tensor: Tensor, q: Tensor) -> None:
    if tensor.device != q.device:
        raise PatternError(f"{name} is on {tensor.device}, but q is on {q.device}.")


def checked_indices(name: str, tensor: Any, q: Tensor, fits: bool, shape: str) -> Tensor:
    """`fits` says whether the tensor has the shape that `shape` describes."""
    if not fits or tensor.dtype not in _INDEX_DTYPES:
        raise PatternError(
            f"{name} must be an int32 or int64 tensor of {shape}, not {_described(tensor)}."
        )
    _check_device(name, tensor, q)
    return tensor


def split_query_start(query_start: Any, q: Tensor) -> tuple[int | None, Tensor | None]:
    """Returns it as an int or as a tensor [batch]. At least one of the two is None."""
    if query_start is None:
        return None, None
    if _is_integer(query_start):
        # int() would make torch.compile compile again for each new value.
        is_numpy = not isinstance(query_start, (int, torch.SymInt))
        return int(query_start) if is_numpy else query_start, None
    batch = q.shape[0]
    if isinstance(query_start, Tensor) and query_start.ndim == 0:
        query_start = query_start.expand(batch)
    if isinstance(query_start, Tensor) and query_start.shape == (batch,):
        return None, checked_indices("query_start", query_start, q, True, "[batch]")
    raise PatternError(
        f"query_start must be an int or an integer tensor of [batch] = [{batch}], not "
        f"{_described(query_start)}."
    )


def sinks_per_sample(sinks: Any, q: Tensor) -> Tensor | None:
    """Returns [batch, heads] in float32 or wider."""
    if sinks is None:
        return None
    batch, heads = q.shape[:2]
    if not isinstance(sinks, Tensor) or sinks.shape != (heads,) or not sinks.is_floating_point():
        raise PatternError(
            f"sinks must be a floating-point tensor of [heads] = [{heads}], not {_described(sinks)}."
        )
    _check_device("sinks", sinks, q)
    return sinks.to(torch.promote_types(q.dtype, torch.float32)).expand(batch, heads)


def require_query_start(q: Tensor, k: Tensor) -> None:
    """Call it when there is no `query_start`. A guess could put the causal mask in the wrong corner."""
    query_len, key_len = q.shape[2], k.shape[2]
    if query_len != key_len:
        advice = f" If q holds the last tokens, it is {key_len - query_len}." * (
            key_len > query_len
        )
        raise PatternError(
            f"q and k must agree in tokens, but have {query_len} and {key_len}. Otherwise give "
            f"query_start, the index in k of q's first token.{advice}"
        )
