"""Builds schedules for the tuned kernels on the device, from blocks that were chosen at run time.

That is possible when queries and keys are the same tokens, and both block sizes are whole tiles.
Then only the causal diagonal and the end of the keys cut a tile, so a few masks serve every call.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels import tuning
from bsviz_kernels.device_schedule import DeviceSchedule, keep_if_captured, upload
from bsviz_kernels.lists.cleaning import clean
from bsviz_kernels.lists.columns import Entries, column_schedule, listed_tiles
from bsviz_kernels.lists.records import ChosenLists, ListPlan, Placement
from bsviz_kernels.plan import Pass
from bsviz_kernels.schedule import MEMBER_SHIFT, NO_SLOT, MergeField, TaskField
from bsviz_kernels.tiles import FULL, pack
from bsviz_kernels.tuning import Card, Config, Configs

_SMALLEST_SIDE = 64
_SHORTEST_SPLIT = 8
_AT_START = Placement(None, None, 0)


def applies(plan: ListPlan, query: Tensor, key: Tensor) -> bool:
    lists, tokens = plan.lists, query.shape[2]
    assert isinstance(lists, ChosenLists)
    same_tokens = plan.placement.query_starts is None and plan.placement.query_start == 0
    side = math.gcd(lists.block_size, lists.query_block)
    return same_tokens and tokens == key.shape[2] and side % _SMALLEST_SIDE == 0


def configs(plan: ListPlan, lists: ChosenLists, query: Tensor, value: Tensor) -> Configs:
    side = math.gcd(lists.block_size, lists.query_block)
    sizes = query.shape[3], value.shape[3]
    return tuning.choose(plan.card, plan.element_bytes, sizes[0], side, plan.portable, sizes[1])


class _Masks:
    """The masks of tiles with `queries` rows and `keys` columns, and which tile has which."""

    def __init__(self, queries: int, keys: int, tokens: int, causal: bool) -> None:
        self.queries, self.keys, self.tokens, self.causal = queries, keys, tokens, causal
        self.step = min(queries, keys)

    def table(self, transposed: bool) -> np.ndarray:
        """Mask 2 n + s is for the nth offset of `ids`. With s = 1, the keys end inside the tile."""
        offsets = np.arange(-self.keys, self.queries + 1, self.step)[:, None, None, None]
        ends = np.array([self.keys, self.tokens % self.keys])[:, None, None]
        query, key = np.arange(self.queries)[:, None], np.arange(self.keys)
        allowed = ((key + offsets <= query) & (key < ends)).reshape(-1, self.queries, self.keys)
        packed = pack(allowed.swapaxes(1, 2) if transposed else allowed)
        packed = np.pad(packed, [(0, 0), (0, 0), (0, -packed.shape[2] % 4)])
        return np.ascontiguousarray(packed).view("<i4").swapaxes(1, 2)

    @property
    def empty_id(self) -> int:
        return 2 * (self.queries + self.keys) // self.step

    def ids(self, query_tile: Tensor, key_tile: Tensor) -> Tensor:
        """Mask ids, or FULL. The offset is how far a tile's first key lies after its first query."""
        ids = (key_tile == self.tokens // self.keys).int()
        if self.causal:
            offset = (key_tile * self.keys - query_tile * self.queries).clamp(min=-self.keys)
            ids = ids + (offset + self.keys) // self.step * 2
        return torch.where(ids == 0, FULL, ids)


class _FixedTables(NamedTuple):
    """What does not depend on the blocks. The other fields are only for passes along queries."""

    masks: Tensor
    visits: Tensor
    """The visit of an empty row, [VisitField]. It lies past the keys, so it reads nothing."""
    tasks: Tensor
    """With 0 for the visit bounds."""
    list_of_task: Tensor
    worker_starts: Tensor
    no_merges: Tensor
    no_scratch: Tensor
    is_reused: bool = True


@lru_cache(maxsize=64)
def _fixed_tables(
    name: Pass,
    config: Config,
    card: Card,
    sizes: tuple[int, int, int, int],
    causal: bool,
    device: torch.device,
) -> _FixedTables:
    """`sizes` is (batch, heads, list heads, tokens)."""
    batch, heads, list_heads, tokens = sizes
    by_key = name == "key_grad"
    sides = (config.tile_n, config.tile_m) if by_key else (config.tile_m, config.tile_n)
    masks = _Masks(*sides, tokens, causal)
    row_count = 0 if by_key else -(-tokens // config.tile_m)
    sample, head, row = np.indices((batch, heads, row_count)).reshape(3, -1)
    # Late rows come first, because in causal attention they are the longest.
    row = row_count - 1 - row
    zero = np.zeros_like(row)
    tasks = np.column_stack([sample, head, row, zero, zero, zero, zero + NO_SLOT])
    list_of_task = (sample * list_heads + head // (heads // list_heads)) * row_count + row

    # Persistent workers take the tasks in turn, so all of them work on the same head at a time.
    workers = min(len(tasks), card.multiprocessors * config.programs_per_sm)
    worker = np.arange(len(tasks)) % max(1, workers)
    order = np.argsort(worker, kind="stable") if config.hopper else np.arange(len(tasks))
    tables = (
        masks.table(transposed=by_key),
        np.array([-(-tokens // masks.keys), masks.empty_id]),
        tasks[order],
        list_of_task[order],
        np.r_[0, np.bincount(worker).cumsum()],
        np.zeros((0, len(MergeField)), np.int32),
    )
    no_scratch = torch.empty(0, dtype=torch.float32, device=device)
    return _FixedTables._make([*upload(tables, device), no_scratch, True])


def build(
    name: Pass, config: Config, card: Card, lists: ChosenLists, query: Tensor, key: Tensor
) -> DeviceSchedule:
    batch, heads, tokens, _ = query.shape
    sizes = batch, heads, lists.list_heads, tokens
    fixed = _fixed_tables(name, config, card, sizes, lists.causal, query.device)
    keep_if_captured(fixed)
    by_key = name == "key_grad"
    sides = (config.tile_n, config.tile_m) if by_key else (config.tile_m, config.tile_n)
    masks = _Masks(*sides, tokens, lists.causal)

    # Each row of tiles gets a list of its own.
    row_count, blocks = -(-tokens // masks.queries), lists.blocks
    if lists.query_block > masks.queries:
        blocks = blocks.repeat_interleave(lists.query_block // masks.queries, 2)[:, :, :row_count]
    lists = lists._replace(blocks=blocks, query_block=masks.queries)
    cleaned = clean(lists, _AT_START, (tokens, tokens), masks.keys)
    key_tile, is_used = listed_tiles(cleaned)
    row = torch.arange(row_count, dtype=torch.int32, device=query.device)[:, None]
    mask_id = masks.ids(row, key_tile)

    if by_key:
        group_size = heads // key.shape[1]
        member = torch.arange(group_size, dtype=torch.int32, device=query.device)[:, None, None]
        key_tile, is_used, mask_id = (
            each.unflatten(1, (key.shape[1], -1)) for each in (key_tile, is_used, mask_id)
        )
        # A full tile's queries are read without bounds checks. Mask 0 allows every pair.
        mask_id = mask_id.where(row != tokens // masks.queries, mask_id.clamp(min=0))
        entries = Entries(key_tile, is_used, member << MEMBER_SHIFT | row, mask_id, mask_id != FULL)
        workers = card.multiprocessors * config.programs_per_sm
        key_tiles = -(-tokens // masks.keys)
        return column_schedule(entries, key_tiles, fixed.masks, workers, _SHORTEST_SPLIT)

    bounds, visits = cleaned.tables[:2]
    # Every task must have a visit, so an unused slot becomes one in which nothing is allowed.
    listed = torch.where(is_used[..., None], torch.stack([key_tile, mask_id], -1), fixed.visits)
    visits[: key_tile.numel()] = listed.view(-1, 2)
    bounds[..., 2].clamp_(min=bounds[..., 0] + 1)
    tasks = fixed.tasks.clone()
    tasks[:, TaskField.FIRST_VISIT : TaskField.SLOT] = bounds.view(-1, 3)[fixed.list_of_task]
    return DeviceSchedule(
        tasks, visits, fixed.masks, fixed.no_merges, fixed.worker_starts, 0, fixed.no_scratch
    )
