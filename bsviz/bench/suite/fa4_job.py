"""Compiles, checks and times FlashAttention-4, an optional peer."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import noop_mask

from bsviz.bench.baselines import NotMeasuredError, require_match
from bsviz.bench.checker import QUICK_ROWS, Checker
from bsviz.bench.machine import best_device, random_tensors, stored_by_token
from bsviz.bench.records import Timing, Workload
from bsviz.bench.timing import as_call, measure
from bsviz.integrations.flex import fastest_block_mask
from bsviz.pattern import Pattern
from bsviz.pattern.rules import Dense, Global, Window

PACKAGE = "flash-attn-4"


def _is_installed() -> bool:
    # Older versions of FlashAttention have the same top-level package.
    return all(importlib.util.find_spec(name) for name in ("flash_attn", "flash_attn.cute"))


def own_path(pattern: Pattern) -> dict[str, Any] | None:
    """The arguments of its causal or window path, if one of them gives the pattern's pairs."""
    if not pattern.causal or pattern.documents or pattern.add_blocks or pattern.remove_blocks:
        return None
    match pattern.rules:
        case [Dense()]:
            return {"causal": True}
        case [Window(unit="tokens", dilation=1, radius=radius)]:
            return {"causal": True, "window_size": (radius, 0)}
    return None


def _mask_mod(pattern: Pattern) -> Callable[..., Any]:
    """The mask of the suite's partial blocks: causality, and a window of tokens with sinks."""
    from cutlass import cute

    rules = [rule for rule in pattern.rules if rule.unit == "tokens"]
    radius = max((rule.radius for rule in rules if isinstance(rule, Window)), default=-1)
    sinks = sum(len(rule.positions) for rule in rules if isinstance(rule, Global))

    @cute.jit
    def causal(batch: Any, head: Any, query: Any, key: Any, lengths: Any, extras: Any) -> Any:
        return key <= query

    @cute.jit
    def window(batch: Any, head: Any, query: Any, key: Any, lengths: Any, extras: Any) -> Any:
        return (key <= query) & ((query - key <= radius) | (key < sinks))

    chosen: Callable[..., Any] = window if rules else causal
    return chosen


def _block_lists(pattern: Pattern, device: torch.device) -> dict[str, Any]:
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    # It takes the same lists of partial and full blocks as FlexAttention.
    mask, size = fastest_block_mask(pattern, pattern.block_size, device), (pattern.block_size,) * 2
    by_row = mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices
    by_column = mask.q_num_blocks, mask.q_indices, mask.full_q_num_blocks, mask.full_q_indices
    return {
        "mask_mod": None if mask.mask_mod is noop_mask else _mask_mod(pattern),
        "block_sparse_tensors": BlockSparseTensorsTorch(*by_row, block_size=size),
        "block_sparse_tensors_bwd": BlockSparseTensorsTorch(*by_column, block_size=size),
    }


def attention_for(pattern: Pattern, device: torch.device) -> Callable[..., Tensor]:
    """A function of q, k and v, which are [batch, heads or key heads, tokens, head size]."""
    if not _is_installed():
        raise NotMeasuredError(f"{PACKAGE} is not installed; the extra bsviz[fa4] has it")
    from flash_attn.cute import flash_attn_func

    options = own_path(pattern) or _block_lists(pattern, device)

    def attend(*inputs: Tensor) -> Tensor:
        output: Tensor = flash_attn_func(*(each.transpose(1, 2) for each in inputs), **options)[0]
        return output.transpose(1, 2)

    return attend


@dataclass
class Fa4Job:
    pattern: Pattern
    workload: Workload
    _function: Callable[..., Tensor] = field(init=False)

    def _tensors(self) -> list[Tensor]:
        return stored_by_token(random_tensors(self.pattern, self.workload, best_device()))

    def prepare(self) -> None:
        self._function = attention_for(self.pattern, best_device())
        checker = Checker(self.pattern, self.workload, self._tensors(), QUICK_ROWS)
        require_match(checker, self._function)

    def measure(self) -> Timing:
        name = f"FlashAttention-4, {'own mask' if own_path(self.pattern) else 'block lists'}"
        return measure(name, as_call(self._function, self._tensors()), best_device())
