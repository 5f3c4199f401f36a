"""Launches every kernel on awkward inputs, for NVIDIA's compute-sanitizer to watch.

PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck python tests/compute/sanitize.py

The numbers of some cases may follow, so that several processes can share the work.
"""

import os
import sys
from functools import partial

import torch

import bsviz

WRONG_BLOCKS = [-1, 2**40, -(2**40), 14, 13, 13, 0]


def awkward_pattern(block_size):
    """It has a short last block, a split row and column, an empty row, and masks."""
    rules = [{"type": "window", "radius": 1}, {"type": "global", "positions": [0]}]
    empty_row = [[5, key] for key in (0, 4, 5, 6)]
    size = {"seq_len": 14 * block_size - 9, "block_size": block_size}
    return bsviz.Pattern(**size, rules=rules, remove_blocks=empty_row)


def plain(q, k, v, block_size):
    return bsviz.attention(q, k, v, awkward_pattern(block_size))


def with_options(q, k, v, block_size):
    options = {"sinks": q.new_ones(q.shape[1]), "softcap": 2, "return_lse": True}
    output, lse = bsviz.attention(q, k, v, awkward_pattern(block_size), **options)
    return output + lse[..., None].to(output.dtype)


def fused(q, k, v, block_size):
    dense = awkward_pattern(block_size).replace(rules=[{"type": "dense"}])
    return bsviz.attention(q, k, v, dense, deterministic=False)


def placed(q, k, v, block_size, queries):
    starts = torch.tensor([k.shape[2] - 70, -3, 2**40]).cuda()
    spans = torch.tensor([[7, k.shape[2] - 30], [-5, 2**40], [90, 10]]).cuda()
    pattern = awkward_pattern(block_size)
    return bsviz.attention(q[:, :, :queries], k, v, pattern, query_start=starts, spans=spans)


def chosen(q, k, v, block_size, query_block, queries=None):
    q = q[:, :, :queries]
    shape = *k.shape[:2], -(-q.shape[2] // query_block), 20
    blocks = torch.tensor(WRONG_BLOCKS)[torch.randint(len(WRONG_BLOCKS), shape)].cuda()
    starts = queries and torch.tensor([k.shape[2] + 50, -3, 2**40]).cuda()
    options = {"query_block": query_block, "causal": True, "query_start": starts}
    return bsviz.selected_attention(q, k, v, blocks, block_size, **options)


SHAPES = [(128, 128), (64, 64), (128, 64), (64, 128), (24, 40), (128, 256)]
CASES = [
    *((family, plain, *shape) for family in ("chosen", "portable") for shape in SHAPES),
    *((family, with_options, 128, 128) for family in ("chosen", "portable")),
    *((family, partial(chosen, query_block=128), 128, 128) for family in ("chosen", "portable")),
    *(("chosen", partial(placed, queries=count), 64, 128) for count in (1, 500)),
    ("chosen", partial(chosen, query_block=1), 64, 128),
    ("chosen", partial(chosen, query_block=1, queries=1), 64, 128),
    ("chosen", partial(chosen, query_block=5, queries=100), 24, 40),
    *(("chosen", fused, 128, head_size) for head_size in (40, 128)),
]

for number in map(int, sys.argv[1:] or range(len(CASES))):
    os.environ["BSVIZ_KERNEL"], call, block_size, head_size = CASES[number]
    shapes = [(3, heads, 14 * block_size - 9, head_size) for heads in (2, 1, 1)]
    inputs = [torch.randn(shape).to("cuda", torch.bfloat16).requires_grad_() for shape in shapes]
    output = call(*inputs, block_size)
    grads = torch.autograd.grad(output, inputs, output.detach())
    assert all(tensor.cpu().isfinite().all() for tensor in (output, *grads))
    print("case", number, "ran", flush=True)
