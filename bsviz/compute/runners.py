"""Pairs a back end with the plan that it runs, and caches the plans of patterns."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from bsviz.cache import SizedCache
from bsviz.compute import blockwise, gathered
from bsviz.compute.backends import card_of
from bsviz.compute.execution import Execution
from bsviz.compute.protocol import Backend
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import layout_of
from bsviz_kernels import tile_choice, tuning
from bsviz_kernels.lists import records
from bsviz_kernels.lists.records import ChosenLists, ListPlan, PatternLists, Placement
from bsviz_kernels.lists.tiling import key_tile
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Plan
from bsviz_kernels.tiles import Tiles, TooManyTilesError

PlanT = TypeVar("PlanT", Plan, ListPlan, blockwise.BlockwisePlan)
Patterns = tuple[tuple[Pattern, ...], ...]
"""[samples][query heads]. An axis of length 1 serves all samples or all heads."""

_NO_CONTEXT = nullcontext()


@dataclass(frozen=True)
class Runner(Generic[PlanT]):
    """A back end together with its plan for one call."""

    name: str
    backend: Backend[PlanT]
    plan: PlanT

    def forward(self, options: Options, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """See `Backend.forward`."""
        return self._run(self.backend.forward, options, q, k, v)

    def backward(self, options: Options, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Takes q, k, v, the results of `forward` and the output's gradient. See `Backend`."""
        return self._run(self.backend.backward, options, *tensors[:3], tensors[3:5], tensors[5])

    def bound_forward(self, options: Options, *inputs: Tensor) -> Callable[..., Tensor] | None:
        """See `launch.bound_forward`. Only the Triton back end has one."""
        if self.name != "triton" or not isinstance(self.plan, Plan):
            return None
        bound: Callable[..., Tensor] | None = self._run(
            _kernels(self.name).bound_forward, options, *inputs
        )
        return bound

    def _run(self, function: Callable[..., Any], options: Options, q: Tensor, *others: Any) -> Any:
        context: AbstractContextManager[Any]
        if self.name == "triton" and q.get_device() != torch.cuda.current_device():
            # Triton launches on the current device, wherever the tensors are.
            context = torch.cuda.device(q.device)
        elif self.name != "triton" and torch.amp.is_autocast_available(q.device.type):
            context = torch.autocast(q.device.type, enabled=False)
        else:
            context = _NO_CONTEXT
        try:
            with context:
                return function(self.plan, options, q, *others)
        except TooManyTilesError as error:
            raise PatternError(str(error)) from None

    def prepare(self, backward: bool) -> None:
        """Builds the schedules that the first backward pass would otherwise build."""
        if backward and isinstance(self.plan, Plan):
            self.plan.schedule("query_grad")
            self.plan.schedule("key_grad")

    def execution(self) -> Execution:
        """The tile shape and executed pairs of a forward pass. Pairs are the mean over the heads."""
        plan = self.plan
        if isinstance(plan, Plan):
            config = plan.config_in_use("forward")
            schedule = plan.schedule("forward", config)
            pairs = schedule.executed_pairs * config.packed_heads // (plan.batch * plan.heads)
            kernel = "hopper" if config.hopper else "portable"
            return Execution(self.name, (schedule.tile_m, schedule.tile_n), pairs, kernel)
        assert isinstance(plan, blockwise.BlockwisePlan)
        pairs = sum(tiles.pairs for tiles in plan.heads) // len(plan.heads)
        return Execution(self.name, (plan.side, plan.side), pairs)


ScheduledRunner = Runner[Plan] | Runner[blockwise.BlockwisePlan]
AnyRunner = ScheduledRunner | Runner[ListPlan]

_plans: SizedCache[Any] = SizedCache(
    lambda entry: getattr(entry, "plan", entry).nbytes, max_bytes=2**30, may_grow=True
)


def _cached(identity: Hashable, build: Callable[[], Any]) -> Any:
    try:
        return _plans.get(identity, build)
    except TooManyTilesError as error:
        raise PatternError(str(error)) from None


def portable_only() -> bool:
    return os.environ.get("BSVIZ_KERNEL") == "portable"


@cache
def _kernels(backend: str) -> Any:
    # Imported late, because `launch` imports triton, which may not be installed.
    if backend == "triton":
        from bsviz_kernels import launch

        return launch
    from bsviz_kernels import interpreter

    return interpreter


def _card_and_element_bytes(backend: str, query: Tensor) -> tuple[tuning.Card, int]:
    if backend == "triton":
        return card_of(query.device), query.element_size()
    # The interpreter has no registers to run out of, so it takes the tiles of the usual GPU run.
    return tuning.INTERPRETER_CARD, 2


def _digests(patterns: Patterns) -> tuple[tuple[str, ...], ...]:
    return tuple([tuple([pattern.digest for pattern in sample]) for sample in patterns])


def _blocks(patterns: Patterns, samples: int, heads: int) -> list[list[Tiles]]:
    """[samples][heads]: the active blocks. Equal patterns give the same object."""
    distinct = {pattern.digest: pattern for sample in patterns for pattern in sample}
    tiles = {digest: layout_of(pattern).tiles() for digest, pattern in distinct.items()}
    by_sample = [[tiles[each] for each in sample] for sample in _digests(patterns)]
    return [sample * (heads // len(sample)) for sample in by_sample] * (samples // len(patterns))


def _block_size(patterns: Patterns) -> int:
    return math.gcd(*(pattern.block_size for sample in patterns for pattern in sample))


def runner_for(
    patterns: Sequence[Pattern], query: Tensor, key_heads: int, backend: str
) -> ScheduledRunner:
    """The cached runner of a call with no options. `patterns` has one entry per query head.

    `query` is [batch, heads, tokens, head size], and `backend` is a result of `resolve`.
    """
    shared = tuple(patterns[:1] if len(set(patterns)) == 1 else patterns)
    return scheduled_runner((shared,), query, key_heads, query.shape[3], backend)


def scheduled_runner(
    patterns: Patterns, query: Tensor, key_heads: int, value_size: int, backend: str
) -> ScheduledRunner:
    """A cached runner for queries and keys that are exactly the patterns' tokens."""
    shapes = query.shape, key_heads, value_size, query.dtype, query.device
    return _cached(
        (backend, _digests(patterns), shapes, portable_only()),
        lambda: build_runner(patterns, query, key_heads, value_size, backend),
    )


def build_runner(
    patterns: Patterns, query: Tensor, key_heads: int, value_size: int, backend: str
) -> ScheduledRunner:
    """Like `scheduled_runner`, but builds a new plan every time."""
    batch, heads, _, head_size = query.shape
    per_sample, block_size = len(patterns) > 1, _block_size(patterns)
    blocks = [
        each for sample in _blocks(patterns, batch if per_sample else 1, heads) for each in sample
    ]
    if backend == "torch":
        return Runner(backend, blockwise, blockwise.BlockwisePlan(blocks, block_size))

    card, element_bytes = _card_and_element_bytes(backend, query)
    group = heads // key_heads
    is_alike = all(each is blocks[at - at % group] for at, each in enumerate(blocks))
    settings = portable_only(), value_size, group if is_alike else 1
    shapes = tile_choice.Shapes(card, element_bytes, head_size, block_size, *settings)
    choice = tile_choice.for_blocks(shapes, blocks, 1 if per_sample else batch)
    plan = Plan(blocks, batch, key_heads, card, choice.configs, per_sample, choice.fused)
    # Build the schedule now, so that an oversized pattern is refused before any launch.
    plan.schedule("forward")
    return Runner(backend, _kernels(backend), plan)


def pattern_lists(patterns: Patterns, query: Tensor, value: Tensor, backend: str) -> PatternLists:
    """The patterns' cached tables. They do not depend on the tensors' lengths or positions."""
    (batch, heads, _, head_size), (_, key_heads, _, value_size) = query.shape, value.shape
    digests = _digests(patterns)
    samples = batch if len(digests) > 1 or len(digests[0]) > 1 else 1

    def build() -> PatternLists:
        block_size = _block_size(patterns)
        height = width = tuning.tile_side(block_size)
        if backend != "torch":
            card, element_bytes = _card_and_element_bytes(backend, query)
            width = key_tile(card, element_bytes, max(head_size, value_size), block_size)
        causal = all(pattern.causal for sample in patterns for pattern in sample)
        blocks = _blocks(patterns, samples, heads)
        return records.pattern_lists(blocks, key_heads, (height, width), causal, query.device)

    shapes = samples, heads, key_heads, head_size, value_size, query.dtype, query.device
    return _cached((backend, digests, shapes), build)


def list_runner(
    lists: PatternLists | ChosenLists,
    placement: Placement,
    query: Tensor,
    backend: str,
    needs_lse: bool,
) -> Runner[ListPlan]:
    plan = ListPlan(
        lists, placement, *_card_and_element_bytes(backend, query), portable_only(), needs_lse
    )
    return Runner(backend, gathered if backend == "torch" else _kernels(backend), plan)
