"""Runs the list kernels: it allocates results and scratch memory.

Queries, keys, values and their gradients are [batch, heads, tokens, head size], and `aligned`.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule, keep_if_captured
from bsviz_kernels.lists.backward import key_grad_lists, merge_key_slots, query_grad_lists
from bsviz_kernels.lists.cleaning import clean
from bsviz_kernels.lists.columns import column_schedule
from bsviz_kernels.lists.entries import chosen_entries, pattern_entries
from bsviz_kernels.lists.forward import attend_lists, merge_splits
from bsviz_kernels.lists.geometry import ListTables
from bsviz_kernels.lists.records import ListPlan, PatternLists
from bsviz_kernels.lists.tiling import (
    Problem,
    Tiling,
    choose_tiling,
    most_merged_lists,
    most_tile_rows,
    split_count,
)
from bsviz_kernels.operands import aligned_statistic, by_pointer
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Pass
from bsviz_kernels.reused_kernel import ReusedKernel, dtype_of, option_types, stride_types
from bsviz_kernels.tuning import ceil_div

_SPLITS_AT_ONCE = 32
_MERGE_ROWS = 4
# A column is never split into parts with fewer queries than this.
_SHORTEST_SPLIT_ROWS = 512

_attend, _merge_splits = ReusedKernel(attend_lists), ReusedKernel(merge_splits)
_query_grad, _key_grad = ReusedKernel(query_grad_lists), ReusedKernel(key_grad_lists)
_merge_key_slots = ReusedKernel(merge_key_slots)


class _ByQuery(NamedTuple):
    """A launch of the forward kernel or the dQ kernel."""

    programs: int
    longest_list: int
    arguments: tuple[Any, ...]
    """Those from `tables` to `pattern_len`."""


def _tiling(plan: ListPlan, query: Tensor, value: Tensor, name: Pass) -> Tiling:
    lists = plan.lists
    _, heads, query_len, head_size = query.shape
    heads_per_list = heads // lists.list_heads
    if isinstance(lists, PatternLists):
        list_tokens, block_size, merged = lists.height, lists.width, None
    else:
        list_tokens, block_size = lists.query_block, lists.block_size
        merged = most_merged_lists(*lists.blocks.shape[2:])
    sizes = head_size, value.shape[3], heads_per_list, list_tokens, block_size
    problem = Problem(plan.card, plan.element_bytes, *sizes, lists.causal, merged)
    return choose_tiling(problem, most_tile_rows(query_len, heads_per_list), name)


def _variant(
    plan: ListPlan, tiling: Tiling, options: Options, operands: tuple[Any, ...]
) -> Hashable:
    """See `ReusedKernel`. `operands` are results of `by_pointer`."""
    lists, query = plan.lists, operands[0][0]
    tables = lists.pattern_ids is None if isinstance(lists, PatternLists) else None
    dtypes = query.dtype, dtype_of(plan.placement.query_starts), dtype_of(plan.placement.spans)
    return query.device, tiling, tables, dtypes, option_types(options), stride_types(*operands)


def _by_query(plan: ListPlan, tiling: Tiling, query: Tensor, key: Tensor) -> _ByQuery:
    lists = plan.lists
    batch, heads, query_len, _ = query.shape
    _, key_heads, key_len, _ = key.shape
    if isinstance(lists, PatternLists):
        keep_if_captured(lists, query)
        tables = ListTables(lists.bounds, lists.visits, lists.masks, lists.pattern_ids)
        # The first query can be anywhere in its tile.
        tile_count = ceil_div(query_len + tiling.tokens - 1, tiling.tokens)
        longest, list_count, pattern_len = lists.longest_row, lists.row_count, lists.seq_len
    else:
        settings = tiling.tile_n, tiling.merged_lists, tiling.overlaps_launches
        tables, longest = clean(lists, plan.placement, (query_len, key_len), *settings)
        whole_groups, rest = divmod(query_len, tiling.group_tokens)
        tile_count = whole_groups * tiling.tiles_per_group + ceil_div(rest, tiling.tokens)
        list_count, pattern_len = tables.bounds.shape[2], 0
    sizes = query_len, key_len, heads, heads // key_heads, tile_count, list_count, pattern_len
    programs = batch * lists.list_heads * tile_count * tiling.head_packs
    return _ByQuery(programs, longest, (tables, *plan.placement, *sizes))


def _flags(tiling: Tiling) -> dict[str, int]:
    return {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": True}


def forward(
    plan: ListPlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the output and the lse."""
    tiling, rows = _tiling(plan, query, value, "forward"), query.shape[:3]
    programs, longest_list, arguments = _by_query(plan, tiling, query, key)
    splits = split_count(plan.card, programs, longest_list)
    output = query.new_empty((*rows, tiling.value_size))
    lse = query.new_empty(rows, dtype=torch.float32)
    scratch = lse
    if splits > 1:
        scratch = lse.new_empty(rows.numel() * splits * (tiling.padded_value_size + 1))

    operands = by_pointer(query), by_pointer(key), by_pointer(value), by_pointer(output)
    variant, overlaps = _variant(plan, tiling, options, operands), tiling.overlaps_launches
    parts = scratch, splits, rows.numel()
    # Only a kernel that follows one of ours may start early, because it reads q before it waits.
    flags = _flags(tiling) | {"launch_pdl": overlaps and not isinstance(plan.lists, PatternLists)}
    arguments = *operands, lse, *parts, *arguments, options, tiling
    _attend.launch(variant, (programs * splits, 1), *arguments, **flags)
    if splits > 1:
        constants = _SPLITS_AT_ONCE, tiling.value_size, tiling.padded_value_size, overlaps
        arguments = output, lse, *parts, options.sinks, rows[2], *constants
        _merge_splits.launch(variant, (rows.numel(), 1), *arguments, launch_pdl=overlaps)
    return output, lse


def _by_key(plan: ListPlan, tiling: Tiling, query_len: int, key: Tensor) -> DeviceSchedule:
    lists = plan.lists
    batch, key_heads, key_len, _ = key.shape
    key_tiles = ceil_div(key_len, tiling.block_size) * tiling.tiles_per_block
    if isinstance(lists, PatternLists):
        entries = pattern_entries(lists, plan.placement, query_len, key, key_tiles)
    else:
        cleaned = clean(lists, plan.placement, (query_len, key_len), tiling.tile_n)
        entries = chosen_entries(cleaned, key_heads, key_tiles)
    shortest_split = ceil_div(_SHORTEST_SPLIT_ROWS, tiling.heads_per_list * tiling.list_tokens)
    masks = lists.masks if isinstance(lists, PatternLists) else None
    workers = 2 * plan.card.multiprocessors
    return column_schedule(entries, (batch, key_heads, key_tiles), masks, workers, shortest_split)


def _key_and_value_grads(
    plan: ListPlan, options: Options, inputs: tuple[Tensor, ...], lse: Tensor, deltas: Tensor
) -> tuple[Tensor, Tensor]:
    """`inputs` is q, k, v and the output's gradient."""
    query, key, value, _ = inputs
    _, heads, query_len, _ = query.shape
    _, key_heads, key_len, _ = key.shape
    tiling, spans = _tiling(plan, query, value, "key_grad"), plan.placement.spans
    schedule = _by_key(plan, tiling, query_len, key)
    # No task writes the keys before a span's start or after its end.
    allocate = key.new_empty if spans is None else key.new_zeros
    dk, dv = allocate(key.shape), allocate(value.shape)
    padded_sizes = tiling.padded_head_size, tiling.padded_value_size
    slots = [lse.new_empty(schedule.slot_count * tiling.tile_n * size) for size in padded_sizes]

    operands = tuple(map(by_pointer, (*inputs, dk, dv)))
    variant = _variant(plan, tiling, options, operands)
    pattern_len = plan.lists.seq_len if isinstance(plan.lists, PatternLists) else 0
    tables = schedule.tasks, schedule.visits, schedule.masks
    sizes = query_len, key_len, heads, heads // key_heads, pattern_len
    arguments = *operands, lse, deltas, *slots, *tables, *plan.placement, *sizes, options, tiling
    _key_grad.launch(variant, (schedule.tasks.shape[0], 1), *arguments, **_flags(tiling))
    grid = schedule.merges.shape[0], tiling.tile_n // _MERGE_ROWS
    for nth, grad in enumerate((dk, dv)):
        constants = _MERGE_ROWS, grad.shape[3], padded_sizes[nth], tiling
        arguments = by_pointer(grad), slots[nth], schedule.merges, spans, key_len, *constants
        _merge_key_slots.launch((variant, nth), grid, *arguments)
    return dk, dv


def backward(
    plan: ListPlan,
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    lse: Tensor,
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """Returns dQ, dK, dV and the deltas."""
    tiling, lse = _tiling(plan, query, value, "query_grad"), aligned_statistic(lse)
    dq, deltas = query.new_empty(query.shape), torch.empty_like(lse)
    programs, _, arguments = _by_query(plan, tiling, query, key)
    operands = tuple(map(by_pointer, (query, key, value, output, output_grad, dq)))
    variant = _variant(plan, tiling, options, operands)
    arguments = *operands, lse, deltas, *arguments, options, tiling
    _query_grad.launch(variant, (programs, 1), *arguments, **_flags(tiling))
    dk, dv = _key_and_value_grads(plan, options, (query, key, value, output_grad), lse, deltas)
    return dq, dk, dv, deltas
