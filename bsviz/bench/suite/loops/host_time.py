"""Steps whose cost is on the host: a new packing of documents, and a very small call."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from bsviz.bench.baselines import NotMeasuredError
from bsviz.bench.checker import Allows
from bsviz.bench.suite.loops.method import Method, dense_causal
from bsviz.bench.suite.records import Loop
from bsviz.compute.attention import attention
from bsviz.pattern import Pattern
from bsviz.pattern.rules import Dense, Window

# The caches hold 256 patterns. Until they are full, each step also takes new memory from the system.
PACKINGS, SMALL_CALLS = 400, 800


def packings(loop: Loop) -> list[list[int]]:
    """Each step's document lengths. The cuts are at random tokens."""
    # One worker may time both passes, and must not find the other's patterns in its cache.
    generator = np.random.default_rng(int(loop.workload.backward))
    cuts = (
        generator.choice(loop.tokens - 1, loop.count - 1, replace=False) for _ in range(PACKINGS)
    )
    return [np.diff([0, *np.sort(each) + 1, loop.tokens]).tolist() for each in cuts]


def _within_documents(lengths: list[int], device: torch.device) -> Allows:
    document = torch.repeat_interleave(torch.tensor(lengths, device=device))
    return lambda _, __, rows, keys: (document[rows] == document[keys]) & (keys <= rows)


def new_pattern(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    def step(q: Tensor, k: Tensor, v: Tensor, lengths: list[int]) -> Tensor:
        size = {"seq_len": loop.tokens, "block_size": loop.block_size}
        return attention(q, k, v, Pattern(**size, causal=True, rules=[Dense()], documents=lengths))

    each_step = packings(loop)
    steps = [partial(step, lengths=lengths) for lengths in each_step]
    return [Method("bsviz", steps, _within_documents(each_step[0], q.device))]


def new_offsets(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    if not q.is_cuda:
        raise NotMeasuredError("its kernels need a GPU")
    from bsviz.bench import varlen

    def step(q: Tensor, k: Tensor, v: Tensor, lengths: list[int]) -> Tensor:
        return varlen.attention_for(lengths, causal=True, device=q.device)(q, k, v)

    each_step = packings(loop)
    steps = [partial(step, lengths=lengths) for lengths in each_step]
    return [Method(varlen.NAME, steps, _within_documents(each_step[0], q.device), by_token=True)]


def small_call(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    size, rules = loop.block_size, [Window(radius=loop.count - 1)]
    pattern = Pattern(seq_len=loop.tokens, block_size=size, causal=True, rules=rules)

    def allows(sample: int, key_head: int, rows: Tensor, keys: Tensor) -> Tensor:
        return (keys <= rows) & (rows // size - keys // size < loop.count)

    return [Method("bsviz", [partial(attention, p=pattern)] * SMALL_CALLS, allows)]


def small_sdpa(loop: Loop, q: Tensor, k: Tensor) -> list[Method]:
    return [each._replace(steps=[*each.steps] * SMALL_CALLS) for each in dense_causal(loop, q, k)]
