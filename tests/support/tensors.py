"""Runs attention on each back end, and compares it with the float64 reference."""

import math

import pytest
import torch

import bsviz
from bsviz.bench.difference import Comparison
from bsviz.compute.reference import reference_attention

GPU = pytest.param("triton", marks=pytest.mark.gpu)
every_backend = pytest.mark.parametrize("backend", ["torch", "interpreter", GPU])


def device_for(backend):
    return "cuda" if backend == "triton" else "cpu"


def inputs(backend, seq_len, heads=1, key_heads=None, head_size=16, batch=1, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seq_len)
    return [
        torch.randn(batch, count, seq_len, head_size, generator=generator).to(
            device_for(backend), dtype
        )
        for count in (heads, key_heads or heads, key_heads or heads)
    ]


def with_gradients(function, tensors, output_grad):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, output_grad.to(output))


def assert_matches_reference(tensors, patterns, backend, scale=None):
    q = tensors[0]
    listed = patterns if isinstance(patterns, list) else [patterns]
    mask = torch.stack([torch.from_numpy(p.token_mask()) for p in listed]).to(q.device)
    group = q.shape[1] // tensors[1].shape[1]
    factor = 1 if scale is None else scale * q.shape[3] ** 0.5
    output_grad = torch.randn(q.shape, generator=torch.Generator().manual_seed(1)).to(q)

    def reference(q, k, v):
        k, v = (tensor.repeat_interleave(group, 1) for tensor in (k, v))
        return reference_attention(q * factor, k, v, mask)

    expected = with_gradients(reference, [tensor.double() for tensor in tensors], output_grad)
    found = with_gradients(
        lambda *leaves: bsviz.attention(*leaves, patterns, scale, backend), tensors, output_grad
    )
    for name, mine, right in zip(("output", "dq", "dk", "dv"), found, expected, strict=True):
        assert (mine.shape, mine.dtype) == (right.shape, q.dtype)
        rows = mine.shape[:3].numel()
        comparison = Comparison(1, rows)
        comparison.add(0, torch.arange(rows), mine.reshape(rows, -1), right.reshape(rows, -1))
        difference = comparison.result(str(q.dtype).removeprefix("torch."))
        assert difference.within_tolerance, (name, difference)


def late_key_inputs(rise, head_size, dtype, device="cpu"):
    """q, k and v of 1,024 tokens. Key 0 is a sink, and key 700 has about 2**rise times its weight."""
    q, k, v = torch.randn(3, 1, 1, 1024, head_size, generator=torch.Generator().manual_seed(0))
    q[..., 0], k[..., 0] = 1, 0
    for key, log2_weight in ((0, 18), (700, 18 + rise)):
        k[:, :, key] *= 0.1
        k[:, :, key, 0] = log2_weight * math.log(2) * math.sqrt(head_size)
    return [each.to(device, dtype) for each in (q, k, v)]
