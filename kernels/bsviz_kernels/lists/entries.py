"""Writes out every visit of some lists as `Entries`, for the dK and dV list kernel.

For a pattern, an entry's visit is (list head << MEMBER_SHIFT | row, mask id). For chosen blocks it is
(list, list head). A list head is numbered within its key head.
"""

import torch
from torch import Tensor

from bsviz_kernels.device_schedule import require_room
from bsviz_kernels.lists.cleaning import Cleaned
from bsviz_kernels.lists.columns import Entries
from bsviz_kernels.lists.records import PatternLists, Placement
from bsviz_kernels.schedule import MEMBER_SHIFT
from bsviz_kernels.tiles import FULL


def _count_to(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, dtype=torch.int32, device=like.device)


def _entries(
    sort_keys: Tensor, is_used: Tensor, fields: tuple[Tensor, Tensor], columns: tuple[int, int, int]
) -> Entries:
    """The tensors broadcast to [batch, list heads, ...]. `sort_keys` count within one key head, and
    `columns` is (batch, key heads, key tiles).
    """
    batch, key_heads, key_tiles = columns
    sort_keys, *both = torch.broadcast_tensors(sort_keys, *fields, is_used)
    first_keys = _count_to(batch * key_heads, sort_keys)[:, None] * (2 * key_tiles)
    sort_keys = sort_keys.reshape(batch * key_heads, -1) + first_keys
    sort_keys = sort_keys.where(both[2].reshape(sort_keys.shape), 2 * batch * key_heads * key_tiles)
    return Entries(sort_keys.flatten(), torch.stack(both[:2], -1).view(-1, 2))


def chosen_entries(cleaned: Cleaned, key_heads: int, key_tiles: int) -> Entries:
    bounds, visits = cleaned.tables[:2]
    batch, list_heads, list_count, _ = bounds.shape
    shape = batch, list_heads, list_count, cleaned.capacity
    key_tile = visits[: batch * list_heads * list_count * cleaned.capacity, 0].view(shape)
    is_used = _count_to(cleaned.capacity, visits) < bounds[..., 2:] - bounds[..., :1]
    list_head = _count_to(list_heads, visits)[:, None, None] % (list_heads // key_heads)
    fields = _count_to(list_count, visits)[:, None], list_head
    return _entries(2 * key_tile + 1, is_used, fields, (batch, key_heads, key_tiles))


def pattern_entries(
    lists: PatternLists, placement: Placement, query_len: int, key: Tensor, key_tiles: int
) -> Entries:
    """The visits of the pattern's rows that hold a query, as far as there are keys."""
    first, _, key_count = (each[:, None, None] for each in placement.per_sample(key))
    end = first + query_len if placement.spans is None else (first + query_len).minimum(key_count)
    row_count, row_starts = lists.row_count, lists.bounds[:, 0].contiguous()
    pattern_start = 0 if lists.pattern_ids is None else lists.pattern_ids[..., None] * row_count
    first_row = pattern_start + (first // lists.height).clamp(0, row_count)
    end_row = pattern_start + (-(-end // lists.height)).clamp(0, row_count)

    most_rows = -(-query_len // lists.height) + 1
    capacity = max(1, min(lists.most_visits, most_rows * lists.longest_row))
    require_room(len(key) * lists.list_heads * capacity)
    visit = row_starts[first_row] + _count_to(capacity, key)
    key_tile, mask_id = lists.visits[visit.clamp(max=len(lists.visits) - 1)].unbind(-1)
    is_used = (visit < row_starts[end_row]) & (key_tile * lists.width < key_count) & (first < end)
    row = torch.searchsorted(row_starts, visit, right=True, out_int32=True) - 1 - pattern_start
    batch, key_heads = key.shape[:2]
    list_head = _count_to(lists.list_heads, key)[:, None] % (lists.list_heads // key_heads)
    fields = list_head << MEMBER_SHIFT | row, mask_id
    return _entries(
        2 * key_tile + (mask_id != FULL), is_used, fields, (batch, key_heads, key_tiles)
    )
