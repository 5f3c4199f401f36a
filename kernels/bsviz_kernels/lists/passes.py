"""Runs the list kernels: it allocates results and scratch memory.

Queries, keys, values and their gradients are [batch, heads, tokens, head size], and `aligned`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from bsviz_kernels.device_schedule import DeviceSchedule, keep_if_captured
from bsviz_kernels.lists.backward import key_grad_lists, merge_key_slots, query_grad_lists
from bsviz_kernels.lists.cleaning import clean
from bsviz_kernels.lists.columns import column_schedule
from bsviz_kernels.lists.entries import chosen_entries, pattern_entries
from bsviz_kernels.lists.forward import attend_lists, merge_splits
from bsviz_kernels.lists.geometry import ListTables
from bsviz_kernels.lists.records import ListPlan, PatternLists
from bsviz_kernels.lists.tiling import Problem, Tiling, choose_tiling, query_class, split_count
from bsviz_kernels.operands import by_pointer
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Pass

_SPLITS_AT_ONCE = 32
_MERGE_ROWS = 4
# A column is never split into parts with fewer queries than this.
_SHORTEST_SPLIT_ROWS = 512


class _ByQuery(NamedTuple):
    """A launch of the forward kernel or the dQ kernel."""

    programs: int
    longest_list: int
    arguments: tuple[Any, ...]
    """Those from `tables` to `pattern_len`."""


def _tiling(plan: ListPlan, query: Tensor, value: Tensor, name: Pass) -> Tiling:
    lists, (_, heads, query_len, head_size) = plan.lists, query.shape
    heads_per_list = heads // lists.list_heads
    if isinstance(lists, PatternLists):
        list_tokens, block_size, slots = lists.height, lists.width, None
    else:
        list_tokens, block_size, slots = lists.query_block, lists.block_size, lists.blocks.shape[3]
    problem = Problem(
        plan.card,
        plan.element_bytes,
        head_size,
        value.shape[3],
        heads_per_list,
        list_tokens,
        block_size,
        lists.causal,
        slots,
    )
    return choose_tiling(problem, query_class(query_len, heads_per_list), name)


def _by_query(plan: ListPlan, tiling: Tiling, query: Tensor, key: Tensor) -> _ByQuery:
    lists, (batch, heads, query_len, _), (_, key_heads, key_len, _) = (
        plan.lists,
        query.shape,
        key.shape,
    )
    if isinstance(lists, PatternLists):
        keep_if_captured(lists)
        tables = ListTables(lists.bounds, lists.visits, lists.masks, lists.pattern_ids)
        # The first query can be anywhere in its tile.
        tile_count = cdiv(query_len + tiling.tokens - 1, tiling.tokens)
        longest, list_count, pattern_len = lists.longest_row, lists.row_count, lists.seq_len
    else:
        lengths = query_len, key_len
        settings = tiling.tile_n, tiling.merged_lists, tiling.overlaps_launches
        tables, longest = clean(lists, plan.placement, lengths, *settings)
        whole_groups, rest = divmod(query_len, tiling.group_tokens)
        tile_count = whole_groups * tiling.tiles_per_group + cdiv(rest, tiling.tokens)
        list_count, pattern_len = tables.bounds.shape[2], 0
    sizes = query_len, key_len, heads, heads // key_heads, tile_count, list_count, pattern_len
    programs = batch * lists.list_heads * tile_count * tiling.head_packs
    return _ByQuery(programs, longest, (tables, *plan.placement, *sizes))


def _compiler_flags(tiling: Tiling) -> dict[str, int]:
    return {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": True}


def forward(
    plan: ListPlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the output and the lse."""
    tiling = _tiling(plan, query, value, "forward")
    programs, longest_list, arguments = _by_query(plan, tiling, query, key)
    splits = split_count(plan.card, programs, longest_list)
    batch, heads, query_len, _ = query.shape
    output = query.new_empty((batch, heads, query_len, tiling.value_size))
    lse = query.new_empty((batch, heads, query_len), dtype=torch.float32)
    row_count = batch * heads * query_len
    parts = row_count * splits if splits > 1 else 0
    scratch = lse.new_empty(parts * tiling.padded_value_size), lse.new_empty(parts)

    operands = *map(by_pointer, (query, key, value, output)), lse, *scratch, splits
    # Only a kernel that follows one of ours may start early, because it reads q before it waits.
    starts_early = tiling.overlaps_launches and not isinstance(plan.lists, PatternLists)
    attend_lists[(programs * splits,)](
        *operands, *arguments, options, tiling, launch_pdl=starts_early, **_compiler_flags(tiling)
    )
    if splits > 1:
        early = tiling.overlaps_launches
        sizes = _SPLITS_AT_ONCE, tiling.value_size, tiling.padded_value_size
        merge_splits[(row_count,)](
            output, lse, *scratch, options.sinks, splits, query_len, *sizes, early, launch_pdl=early
        )
    return output, lse


def _by_key(plan: ListPlan, tiling: Tiling, query_len: int, key: Tensor) -> DeviceSchedule:
    lists, (_, key_heads, key_len, _) = plan.lists, key.shape
    key_tiles = cdiv(key_len, tiling.block_size) * tiling.tiles_per_block
    if isinstance(lists, PatternLists):
        entries = pattern_entries(lists, plan.placement, query_len, key, key_tiles)
    else:
        cleaned = clean(lists, plan.placement, (query_len, key_len), tiling.tile_n)
        entries = chosen_entries(cleaned, key_heads, key_tiles)
    shortest_split = cdiv(_SHORTEST_SPLIT_ROWS, tiling.heads_per_list * tiling.list_tokens)
    masks = lists.masks if isinstance(lists, PatternLists) else None
    workers = 2 * plan.card.multiprocessors
    return column_schedule(
        entries, (len(key), key_heads, key_tiles), masks, workers, shortest_split
    )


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
    tiling, lse = _tiling(plan, query, value, "query_grad"), lse.contiguous()
    spans, (_, heads, query_len, _), (_, key_heads, key_len, _) = (
        plan.placement.spans,
        query.shape,
        key.shape,
    )
    dq, deltas = query.new_empty(query.shape), torch.empty_like(lse)
    # No task writes the keys before a span's start or after its end.
    allocate = key.new_empty if spans is None else key.new_zeros
    dk, dv = allocate(key.shape), allocate(value.shape)
    inputs = tuple(map(by_pointer, (query, key, value)))

    programs, _, arguments = _by_query(plan, tiling, query, key)
    operands = *inputs, *map(by_pointer, (output, output_grad, dq)), lse, deltas
    query_grad_lists[(programs,)](*operands, *arguments, options, tiling, **_compiler_flags(tiling))

    tiling = _tiling(plan, query, value, "key_grad")
    schedule = _by_key(plan, tiling, query_len, key)
    sizes = (
        (tiling.head_size, tiling.padded_head_size),
        (tiling.value_size, tiling.padded_value_size),
    )
    slots = [lse.new_empty(schedule.slot_count * tiling.tile_n * padded) for _, padded in sizes]
    pattern_len = plan.lists.seq_len if isinstance(plan.lists, PatternLists) else 0
    key_grad_lists[(len(schedule.tasks),)](
        *inputs,
        *map(by_pointer, (output_grad, dk, dv)),
        lse,
        deltas,
        *slots,
        schedule.tasks,
        schedule.visits,
        schedule.masks,
        *plan.placement,
        *(query_len, key_len, heads, heads // key_heads, pattern_len),
        options,
        tiling,
        **_compiler_flags(tiling),
    )
    for grad, parts, size in zip((dk, dv), slots, sizes, strict=True):
        merge_key_slots[(len(schedule.merges), tiling.tile_n // _MERGE_ROWS)](
            by_pointer(grad), parts, schedule.merges, spans, key_len, _MERGE_ROWS, *size, tiling
        )
    return dq, dk, dv, deltas
