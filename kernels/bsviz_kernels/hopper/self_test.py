"""Checks a compiled variant of the Hopper kernels on a small problem.

A kernel that compiles can still be wrong: ptxas can miscompile warp-group products with no error.
"""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels import passes
from bsviz_kernels.device_schedule import on_device
from bsviz_kernels.kernel_launcher import KernelLauncher
from bsviz_kernels.options import LOG2_E, Options
from bsviz_kernels.plan import Pass, Plan
from bsviz_kernels.schedule import LARGEST_TILE
from bsviz_kernels.tiles import FULL, Tiles, pack
from bsviz_kernels.tuning import Card, Configs

_TILE_ROWS = _HEADS = 4
_SOFTCAP = 2.0
_MAX_RELATIVE_ERROR = 0.02
# With this factor, some weights overflow unless the optimistic softmax makes its second attempt.
_LARGE_KEY_FACTOR = 64
# With one multiprocessor, each program runs several tasks and its rings wrap around.
_TINY_CARD = Card(capability=90, shared_bytes=0, multiprocessors=1)


def passes_self_test(
    names: tuple[Pass, ...], configs: Configs, options: Options, query: Tensor, value: Tensor
) -> bool:
    """Whether the kernels of these passes match a float64 reference. A failure warns.

    `query` and `value` give the device, the dtype and the head sizes. `options` says which options
    are set.
    """
    try:
        error = _largest_error(names, configs, options, query, value)
        problem = None if error < _MAX_RELATIVE_ERROR else f"its error is {error:.2g}"
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:
        problem = f"{type(failure).__name__}: {failure}"
    if problem:
        message = f"The Hopper kernel failed its self-test, so a slower one runs ({problem})."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return problem is None


def _causal_tiles() -> Tiles:
    rows, columns = (index.astype(np.int32) for index in np.tril_indices(_TILE_ROWS))
    mask_ids = np.where(rows == columns, 0, FULL).astype(np.int32)
    triangle = pack(np.tri(LARGEST_TILE, dtype=bool)[None])
    return Tiles(
        _TILE_ROWS * LARGEST_TILE, LARGEST_TILE, LARGEST_TILE, rows, columns, mask_ids, triangle
    )


def _reference(options: Options, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Takes q, k, v and dO. Returns the output, the lse, dQ, dK and dV in float64."""
    query, key, value, upstream = (tensor.double() for tensor in tensors)
    scores, slope = query @ key.mT, torch.tensor(options.scale)
    if options.tanh_scale is not None:
        scores = (scores * options.tanh_scale).tanh()
        slope = slope * options.tanh_scale * (1 - scores**2)
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    scores = (scores * options.scale).masked_fill(future, -math.inf)
    lse = scores.logsumexp(-1, keepdim=True)
    if options.sinks is not None:
        lse = lse.logaddexp(options.sinks.double()[..., None, None])
    weights = (scores - lse).exp()
    output = weights @ value
    delta = (upstream * output).sum(-1, keepdim=True)
    if options.lse_grad is not None:
        delta -= options.lse_grad[..., None]
    grads = weights * (upstream @ value.mT - delta) * slope
    return output, lse[..., 0] * LOG2_E, grads @ key, grads.mT @ query, weights.mT @ upstream


def _largest_error(
    names: tuple[Pass, ...], configs: Configs, given: Options, query: Tensor, value: Tensor
) -> float:
    tiles, sizes = _causal_tiles(), (query.shape[3], value.shape[3])
    plan = Plan([tiles] * _HEADS, 1, _HEADS, _TINY_CARD, configs)
    prepared = [
        passes.Prepared(
            KernelLauncher(name, getattr(configs, name), *sizes),
            on_device(plan.schedule(name), query.device),
        )
        for name in names
    ]
    generator = np.random.default_rng(0)

    def random(*shape: int) -> Tensor:
        values = generator.standard_normal((1, _HEADS, *shape), np.float32)
        return torch.from_numpy(values).to(query.device)

    *inputs, output_grad = (random(tiles.seq_len, sizes[n]).to(query.dtype) for n in (0, 0, 1, 1))
    if "forward" in names:
        inputs[1][:, 0, -LARGEST_TILE] *= _LARGE_KEY_FACTOR
    scale, is_capped = sizes[0] ** -0.5, given.tanh_scale is not None
    options = Options(
        log2_scale=(_SOFTCAP if is_capped else scale) * LOG2_E,
        tanh_scale=scale / _SOFTCAP if is_capped else None,
        sinks=None if given.sinks is None else random() + 3,
        lse_grad=None if given.lse_grad is None else random(tiles.seq_len),
    )
    output, lse, *grads = _reference(options, *inputs, output_grad)
    if "forward" in names:
        pairs = zip(passes.forward(prepared, options, *inputs), (output, lse), strict=True)
    else:
        tensors = *inputs, output.to(query.dtype), lse.float(), output_grad
        found = passes.backward(prepared, options, *tensors)
        pairs = zip(found[:3], grads, strict=True)
    return float(torch.stack([_errors_by_head(*pair) for pair in pairs]).max())


def _errors_by_head(found: Tensor, right: Tensor) -> Tensor:
    """Each head is compared alone, so that large values in one cannot hide an error in another."""
    errors: Tensor = (found - right).flatten(2).norm(dim=2) / right.flatten(2).norm(dim=2)
    return errors
