"""Decoding: one query for each sample, against a long cache.

The steps read disjoint parts of the cache, which together are several times the size of a GPU's L2
cache. So no step finds its keys there.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bsviz.bench.checker import Allows, listed_pairs
from bsviz.bench.suite.loops.method import Method, on_each_backend
from bsviz.bench.suite.records import Loop
from bsviz.compute.attention import attention
from bsviz.compute.selected import selected_attention
from bsviz.pattern import Pattern
from bsviz.pattern.rules import Window

STEPS = 16


def block_sets(loop: Loop, k: Tensor) -> list[Tensor]:
    """Each step's random blocks, [batch, key heads, 1, count]. No block is in two steps."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(*k.shape[:2], 1, loop.tokens // loop.block_size, generator=generator)
    shuffled = scores.argsort().to(k.device, torch.int32)
    return [blocks.contiguous() for blocks in shuffled.split(loop.count, dim=3)[:STEPS]]


def windows(loop: Loop) -> list[range]:
    """Each step's keys. The last is at the query's position. Most windows start inside a block."""
    size, stride = loop.count * loop.block_size, loop.tokens // STEPS
    offsets = np.random.default_rng(0).integers(0, stride - size, STEPS, endpoint=True).tolist()
    starts = [step * stride + offset for step, offset in enumerate(offsets)]
    return [range(start, start + size) for start in starts]


def _inside(window: range) -> Allows:
    return lambda _, __, rows, keys: ((keys >= window.start) & (keys < window.stop))[None]


def chosen_blocks(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    sets, size = block_sets(loop, k), loop.block_size
    steps = [partial(selected_attention, blocks=blocks, block_size=size) for blocks in sets]
    return [Method("bsviz", steps, listed_pairs(sets[0], size, size, causal=False))]


def window_pattern(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    each_step = windows(loop)
    rule = Window(unit="tokens", radius=len(each_step[0]) - 1)
    pattern = Pattern(seq_len=loop.tokens, block_size=loop.block_size, causal=True, rules=[rule])
    steps = [
        partial(attention, p=pattern, query_start=torch.full((len(q),), keys[-1], device=q.device))
        for keys in each_step
    ]
    return [Method("bsviz", steps, _inside(each_step[0]))]


def _sdpa(q: Tensor, k: Tensor, v: Tensor, keys: range, heads_as_queries: bool) -> Tensor:
    k, v = (each[:, :, keys.start : keys.stop] for each in (k, v))
    if not heads_as_queries:
        return scaled_dot_product_attention(q, k, v, enable_gqa=True)
    return scaled_dot_product_attention(q.view(*k.shape[:2], -1, q.shape[3]), k, v).reshape(q.shape)


def _sdpa_methods(each_step: list[range], q: Tensor, k: Tensor) -> list[Method]:
    methods = []
    # Some back ends are faster if the query heads that share keys are given as queries of one head.
    for name, as_queries in (("", False), (", grouped heads as queries", True)):
        steps = [partial(_sdpa, keys=keys, heads_as_queries=as_queries) for keys in each_step]
        methods += on_each_backend(Method(name, steps, _inside(each_step[0])), q, k)
    return methods


def whole_cache(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    return _sdpa_methods([range(loop.tokens)], q, k)


def sliced_cache(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    """SDPA on only the window's keys. It needs the position on the host."""
    return _sdpa_methods(windows(loop), q, k)
