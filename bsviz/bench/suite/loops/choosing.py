"""Blocks chosen at run time: for each query block beside FlexAttention, and for each token."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from bsviz.bench.baselines import NotMeasuredError
from bsviz.bench.checker import Allows, listed_pairs
from bsviz.bench.suite.flex_job import Options, backward_tiles, flex_name, forward_tiles
from bsviz.bench.suite.loops.method import Method
from bsviz.bench.suite.records import Loop
from bsviz.compute.selected import selected_attention
from bsviz.compute.top_blocks import top_blocks

# These two were the fastest on the suite's cases with the same block and head size.
_BACKWARD = backward_tiles(64, 64, 4, 2, 1)
_TALL = forward_tiles(128, 64, 4, 2, 1) | _BACKWARD | {"fwd_ROWS_GUARANTEED_SAFE": True}
_SQUARE = forward_tiles(64, 64, 4, 3, 1) | _BACKWARD | {"fwd_PRESCALE_QK": True}
FLEX_VARIANTS: list[tuple[Options, bool]] = [
    ({}, True),
    (_TALL, True),
    (_SQUARE, True),
    (_TALL, False),
]
"""Kernel options, and whether the code that builds the `BlockMask` is compiled too."""


def choose(loop: Loop, q: Tensor, k: Tensor, query_block: int) -> Tensor:
    return top_blocks(q, k, loop.block_size, loop.count, query_block=query_block, causal=True)


def _top_pairs(loop: Loop, q: Tensor, k: Tensor) -> Allows:
    size = loop.block_size
    return listed_pairs(choose(loop, q, k, size), size, size, causal=True)


def choose_and_attend(loop: Loop, q: Tensor, k: Tensor, deterministic: bool = True) -> list[Method]:
    def step(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        blocks = choose(loop, q, k, loop.block_size)
        return selected_attention(
            q, k, v, blocks, loop.block_size, causal=True, deterministic=deterministic
        )

    return [Method("bsviz", [step], _top_pairs(loop, q, k))]


def _causal(batch: Any, head: Any, query: Any, key: Any) -> Any:
    return query >= key


def block_mask(blocks: Tensor, block_size: int, backward: bool) -> BlockMask:
    """Takes causal lists from `top_blocks`. Only a list's first block, its own, needs a mask."""
    key_blocks = blocks.shape[2]

    def counts_and_indices(listed: Tensor) -> tuple[Tensor, Tensor]:
        counts = (listed >= 0).sum(3, dtype=torch.int32)
        return counts, pad(listed, (0, key_blocks - listed.shape[3]))

    return BlockMask.from_kv_blocks(
        *counts_and_indices(blocks[..., :1]),
        *counts_and_indices(blocks[..., 1:]),
        BLOCK_SIZE=block_size,
        mask_mod=_causal,
        # Only the backward pass reads the transposed lists.
        compute_q_blocks=backward,
    )


def _flex_on_blocks(
    q: Tensor, k: Tensor, v: Tensor, blocks: Tensor, size: int, options: Any
) -> Any:
    mask = block_mask(blocks, size, q.requires_grad)
    return flex_attention(q, k, v, block_mask=mask, kernel_options=options)


def choose_and_flex(loop: Loop, q: Tensor, k: Tensor, variant: int) -> list[Method]:
    if not q.is_cuda:
        raise NotMeasuredError("its kernels need a GPU")
    (options, compiles_mask), size = FLEX_VARIANTS[variant], loop.block_size
    function: Any = _flex_on_blocks if compiles_mask else flex_attention
    # Without fullgraph, a failure would fall back to eager mode, which ignores the block lists.
    compiled = torch.compile(function, dynamic=False, fullgraph=True)

    def step(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        blocks = choose(loop, q, k, size)
        if compiles_mask:
            return compiled(q, k, v, blocks, size, options)
        mask = block_mask(blocks, size, q.requires_grad)
        return compiled(q, k, v, block_mask=mask, kernel_options=options)

    name = flex_name(options) + (", mask compiled" if compiles_mask else "")
    return [Method(name, [step], _top_pairs(loop, q, k))]


def per_token(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    blocks, size = choose(loop, q, k, 1), loop.block_size
    step = partial(selected_attention, blocks=blocks, block_size=size, query_block=1, causal=True)
    return [Method("bsviz", [step], listed_pairs(blocks, size, 1, causal=True))]
