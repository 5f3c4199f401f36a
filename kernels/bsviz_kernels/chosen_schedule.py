"""Builds schedules for the tuned kernels on the device, from blocks that were chosen at run time.

That is possible when queries and keys are the same tokens, and both block sizes are whole tiles.
Then only the causal diagonal and the end of the keys cut a tile, so a few masks serve every call.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from bsviz_kernels import tile_choice, tiles, tuning
from bsviz_kernels.device_schedule import DeviceSchedule, keep_if_captured, require_room, upload
from bsviz_kernels.lists.cleaning import clean
from bsviz_kernels.lists.columns import Entries, column_schedule
from bsviz_kernels.lists.records import ChosenLists, ListPlan, Placement
from bsviz_kernels.plan import Pass
from bsviz_kernels.reused_kernel import ReusedKernel
from bsviz_kernels.schedule import MergeField, TaskField, mask_table
from bsviz_kernels.tables import (
    MEMBER_SHIFT,
    NO_SLOT,
    VISIT_FIELDS,
    VISIT_MASK_ID,
    VISIT_TARGET,
    write_task,
)
from bsviz_kernels.tuning import Card, Config, ceil_div

FULL = tl.constexpr(tiles.FULL)
WIDTH = tl.constexpr(32)
_SMALLEST_SIDE = 64
_SHORTEST_SPLIT = 8
_AT_START = Placement(None, None, 0)


def applies(plan: ListPlan, query: Tensor, key: Tensor) -> bool:
    lists, tokens = plan.lists, query.shape[2]
    assert isinstance(lists, ChosenLists)
    same_tokens = plan.placement.query_starts is None and plan.placement.query_start == 0
    side = math.gcd(lists.block_size, lists.query_block)
    return same_tokens and tokens == key.shape[2] and side % _SMALLEST_SIDE == 0


def choice(plan: ListPlan, lists: ChosenLists, query: Tensor, value: Tensor) -> tile_choice.Choice:
    """The host does not know the blocks, so it keeps the usual side and assumes no unused slot."""
    side = tuning.tile_side(math.gcd(lists.block_size, lists.query_block))
    batch, heads, tokens, head_size = query.shape
    sizes = head_size, side, plan.portable, value.shape[3]
    rows = batch * heads * ceil_div(tokens, side)
    tiles_per_row = ceil_div(min(lists.blocks.shape[3] * lists.block_size, tokens), side)
    shapes = tile_choice.Shapes(plan.card, plan.element_bytes, *sizes)
    return tile_choice.for_work(shapes, {side: (rows * tiles_per_row, rows)})


@dataclass(frozen=True)
class _TileShape:
    queries: int
    keys: int
    causal: bool


@lru_cache(maxsize=256)
def _masks(
    queries: int, keys: int, last_keys: int, transposed: bool, device: torch.device
) -> Tensor:
    """Returns every mask that a tile of `queries` × `keys` can need.

    There are two for each offset from the causal diagonal. The second of them also hides the keys
    after the first `last_keys`. Mask 0 allows every pair, and the last mask allows none.
    """
    offsets = np.arange(-keys, queries + 1, min(queries, keys))[:, None, None, None]
    query, key = np.arange(queries)[:, None], np.arange(keys)
    allowed = (key + offsets <= query) & (key < np.array([keys, last_keys])[:, None, None])
    allowed = allowed.reshape(-1, queries, keys)
    words = mask_table(tiles.pack(allowed.swapaxes(1, 2) if transposed else allowed))
    return upload([words], device)[0]


@triton.jit
def _mask_id(
    row: tl.tensor, column: tl.tensor, tokens: tl.tensor, SHAPE: tl.constexpr
) -> tl.tensor:
    QUERIES: tl.constexpr = SHAPE.queries
    KEYS: tl.constexpr = SHAPE.keys
    mask_id = (column == tokens // KEYS).to(tl.int32)
    if SHAPE.causal:
        offset = tl.maximum(column * KEYS - row * QUERIES, -KEYS)
        mask_id += (offset + KEYS) // min(QUERIES, KEYS) * 2
    return tl.where(mask_id == 0, FULL, mask_id)


@triton.jit
def _find_list(bounds: tl.tensor, sizes: tl.tuple, QUERIES: tl.constexpr) -> tuple:
    """A program is one row of tiles of one query head. Returns its place and its list's bounds."""
    tokens, heads, list_heads = sizes
    row_count = tl.cdiv(tokens, QUERIES)
    # Late rows come first, because in causal attention they are the longest.
    head_id, row = tl.program_id(0) // row_count, row_count - 1 - tl.program_id(0) % row_count
    own = bounds + 3 * (head_id // (heads // list_heads) * row_count + row)
    return (head_id // heads, head_id % heads, row), (
        tl.load(own),
        tl.load(own + 1),
        tl.load(own + 2),
    )


@triton.jit(do_not_specialize=["tokens", "heads", "list_heads", "workers", "empty_mask"])
def write_row_tasks(
    bounds: tl.tensor,
    visits: tl.tensor,
    tasks: tl.tensor,
    worker_starts: tl.tensor,
    tokens: tl.int32,
    heads: tl.int32,
    list_heads: tl.int32,
    workers: tl.int32,
    empty_mask: tl.int32,
    SHAPE: tl.constexpr,
) -> None:
    """Writes a row's task, and the mask ids of its visits. Heads that share a list write the same."""
    place, visit_bounds = _find_list(bounds, (tokens, heads, list_heads), SHAPE.queries)
    first, first_masked, end = visit_bounds
    for start in range(first, end, WIDTH):
        visit = start + tl.arange(0, WIDTH)
        column = tl.load(visits + VISIT_FIELDS * visit + VISIT_TARGET, visit < end, other=0)
        mask_id = _mask_id(place[2], column, tokens, SHAPE)
        tl.store(visits + VISIT_FIELDS * visit + VISIT_MASK_ID, mask_id, visit < end)
    if first == end:
        # A task must have a visit. This one lies past the keys, so it reads nothing.
        tl.store(visits + VISIT_FIELDS * first + VISIT_TARGET, tl.cdiv(tokens, SHAPE.keys))
        tl.store(visits + VISIT_FIELDS * first + VISIT_MASK_ID, empty_mask)
        end += 1

    # The workers take the tasks in turn, so all of them work on the same head at a time.
    task, count = tl.program_id(0), tl.num_programs(0)
    worker = task % workers
    worker_start = worker * (count // workers) + tl.minimum(worker, count % workers)
    write_task(
        tasks, worker_start + task // workers, place, (first, first_masked, end), NO_SLOT, None
    )
    tl.store(worker_starts + worker, worker_start)
    tl.store(worker_starts + workers, count, task == 0)


@triton.jit(do_not_specialize=["tokens", "heads", "list_heads", "group_size", "capacity", "unused"])
def write_column_entries(
    bounds: tl.tensor,
    visits: tl.tensor,
    sort_keys: tl.tensor,
    key_visits: tl.tensor,
    tokens: tl.int32,
    heads: tl.int32,
    list_heads: tl.int32,
    group_size: tl.int32,
    capacity: tl.int32,
    unused: tl.int32,
    SHAPE: tl.constexpr,
) -> None:
    """Writes a row's `Entries`. `unused` is the sort key of an entry that names no key."""
    place, visit_bounds = _find_list(bounds, (tokens, heads, list_heads), SHAPE.queries)
    sample, head, row = place
    first, _, end = visit_bounds
    first_column = (sample * heads + head) // group_size * tl.cdiv(tokens, SHAPE.keys)
    for start in range(0, capacity, WIDTH):
        slot = start + tl.arange(0, WIDTH)
        is_used, entry = first + slot < end, tl.program_id(0) * capacity + slot
        column = tl.load(visits + VISIT_FIELDS * (first + slot) + VISIT_TARGET, is_used, other=0)
        mask_id = _mask_id(row, column, tokens, SHAPE)
        # A full tile's queries are read without bounds checks, so a short last row needs a mask.
        mask_id = tl.where(row == tokens // SHAPE.queries, tl.maximum(mask_id, 0), mask_id)
        sort_key = 2 * (first_column + column) + (mask_id != FULL).to(tl.int32)
        tl.store(sort_keys + entry, tl.where(is_used, sort_key, unused), slot < capacity)
        fields = key_visits + VISIT_FIELDS * entry
        tl.store(fields + VISIT_TARGET, head % group_size << MEMBER_SHIFT | row, slot < capacity)
        tl.store(fields + VISIT_MASK_ID, mask_id, slot < capacity)


_write_row_tasks = ReusedKernel(write_row_tasks)
_write_column_entries = ReusedKernel(write_column_entries)


def build(
    name: Pass, config: Config, card: Card, lists: ChosenLists, query: Tensor, key: Tensor
) -> DeviceSchedule:
    (batch, heads, tokens, _), key_heads, by_key = query.shape, key.shape[1], name == "key_grad"
    queries, keys = (config.tile_n, config.tile_m) if by_key else (config.tile_m, config.tile_n)
    masks = _masks(queries, keys, tokens % keys, by_key, query.device)
    keep_if_captured(masks, query)

    # Each row of tiles gets a list of its own.
    row_count, blocks = ceil_div(tokens, queries), lists.blocks
    if lists.query_block > queries:
        blocks = blocks.repeat_interleave(lists.query_block // queries, 2)[:, :, :row_count]
    by_row = lists._replace(blocks=blocks, query_block=queries)
    (bounds, visits, _, _), capacity = clean(by_row, _AT_START, (tokens, tokens), keys)
    rows, workers = batch * heads * row_count, card.multiprocessors * config.programs_per_sm
    sizes, shape = (tokens, heads, lists.list_heads), _TileShape(queries, keys, lists.causal)

    arguments: tuple[Any, ...]
    if by_key:
        columns = batch, key_heads, ceil_div(tokens, keys)
        require_room(rows * capacity)
        entries = Entries(visits.new_empty(rows * capacity), visits.new_empty(rows * capacity, 2))
        more_sizes = heads // key_heads, capacity, 2 * math.prod(columns)
        arguments = bounds, visits, *entries, *sizes, *more_sizes, shape
        _write_column_entries.launch((query.device, shape), (rows, 1), *arguments, num_warps=1)
        return column_schedule(entries, columns, masks, workers, _SHORTEST_SPLIT)

    workers = min(workers, rows) if config.hopper else rows
    tasks, worker_starts = visits.new_empty(rows, len(TaskField)), visits.new_empty(workers + 1)
    arguments = bounds, visits, tasks, worker_starts, *sizes, workers, len(masks) - 1, shape
    _write_row_tasks.launch((query.device, shape), (rows, 1), *arguments, num_warps=1)
    no_merges, no_scratch = (
        tasks.new_empty(0, len(MergeField)),
        tasks.new_empty(0, dtype=torch.float32),
    )
    return DeviceSchedule(tasks, visits, masks, no_merges, worker_starts, 0, no_scratch)
