"""Transposes lists on the device, and shares the columns out as tasks for dK and dV.

A *column* is one tile of keys of one key head. The host never reads a result, so each table has the
largest size that it could need. Unused tasks and merges point past the last key, and write nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule
from bsviz_kernels.lists.cleaning import Cleaned
from bsviz_kernels.lists.records import PatternLists, Placement
from bsviz_kernels.schedule import NO_SLOT

_READ_AHEAD = 8
# Tasks are started longest first, but only by this many classes of length. Inside a class the heads
# still run in turn, which keeps their queries in the L2 cache.
_LENGTH_CLASSES = 4


class Entries(NamedTuple):
    """One entry for each visit of the dK and dV pass. The tensors broadcast to [batch, key heads,
    any more axes]. In a column, entries keep their order.
    """

    key_tile: Tensor
    is_used: Tensor
    target: Tensor
    mask_id: Tensor
    is_masked: Tensor | bool = True


def _by_key_head(entries: Entries, key_heads: int) -> Entries:
    """Takes [batch, list heads, ...] with targets inside a list head, from `*_entries`."""
    batch = len(entries.is_used)
    return Entries(
        *(each.reshape(batch, key_heads, -1) for each in torch.broadcast_tensors(*entries[:4]))
    )


def _first_lists(list_heads: int, key_heads: int, list_count: int, like: Tensor) -> Tensor:
    """[list heads, 1]: the number of each list head's first list, within its key head."""
    list_head = torch.arange(list_heads, dtype=torch.int32, device=like.device)
    return (list_head % (list_heads // key_heads) * list_count)[:, None]


def listed_tiles(cleaned: Cleaned) -> tuple[Tensor, Tensor]:
    """Returns the key tiles [batch, list heads, lists, capacity], and which of them are used."""
    bounds, visits = cleaned.tables[:2]
    shape = *bounds.shape[:3], cleaned.capacity
    key_tile = visits[: bounds.numel() // 3 * cleaned.capacity, 0].view(shape)
    slot = torch.arange(cleaned.capacity, dtype=torch.int32, device=visits.device)
    return key_tile, slot < bounds[..., 2:] - bounds[..., :1]


def chosen_entries(cleaned: Cleaned, key_heads: int) -> Entries:
    key_tile, is_used = listed_tiles(cleaned)
    _, list_heads, list_count, _ = key_tile.shape
    nth_list = torch.arange(list_count, dtype=torch.int32, device=key_tile.device)
    target = (_first_lists(list_heads, key_heads, list_count, key_tile) + nth_list)[..., None]
    return _by_key_head(Entries(key_tile, is_used, target, target), key_heads)


def pattern_entries(
    lists: PatternLists, placement: Placement, query_len: int, key: Tensor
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
    visit = row_starts[first_row] + torch.arange(capacity, dtype=torch.int32, device=key.device)
    key_tile, mask_id = lists.visits[visit.clamp(max=len(lists.visits) - 1)].unbind(-1)
    is_used = (visit < row_starts[end_row]) & (key_tile * lists.width < key_count)
    row = torch.searchsorted(row_starts, visit, right=True, out_int32=True) - 1 - pattern_start
    target = _first_lists(lists.list_heads, key.shape[1], row_count, key) + row
    return _by_key_head(Entries(key_tile, is_used, target, mask_id), key.shape[1])


def column_schedule(
    entries: Entries, key_tiles: int, masks: Tensor | None, workers: int, shortest_split: int
) -> DeviceSchedule:
    """Sorts the entries by column and makes one task for each, or several for a long column.

    So a block that nearly every query chooses is shared by many programs. A column of at most
    `shortest_split` entries is never split.
    """
    batch, key_heads = entries.is_used.shape[:2]
    column_count, device = batch * key_heads * key_tiles, entries.is_used.device

    def count_to(end: int) -> Tensor:
        return torch.arange(end, dtype=torch.int32, device=device)

    first_columns = count_to(batch * key_heads) * key_tiles
    column = entries.key_tile + first_columns.view(
        batch, key_heads, *[1] * (entries.is_used.ndim - 2)
    )
    # A column has two parts: first its full tiles, then those with a mask.
    part = torch.where(entries.is_used, 2 * column + entries.is_masked, 2 * column_count)
    part, target, mask_id = torch.broadcast_tensors(part, entries.target, entries.mask_id)
    parts, order = part.flatten().sort(stable=True)
    visits = torch.stack([target, mask_id], -1).view(-1, 2)[order]
    visits = torch.nn.functional.pad(visits, (0, 0, 0, _READ_AHEAD))
    starts = torch.searchsorted(parts, count_to(2 * column_count + 1), out_int32=True)

    # One more column, which is empty and lies past the keys, stands for all that is unused.
    starts = torch.cat([starts, starts[-1:].expand(2)])
    begins, lengths = starts[:-1:2], starts[2::2] - starts[:-1:2]
    most_splits = min(2 * workers, len(order) // shortest_split)
    longest = (starts[-1] // (2 * workers) + 1).clamp(min=shortest_split)
    task_counts = ((lengths + (longest - 1)) // longest).clamp(min=1)
    is_split = task_counts > 1
    task_ends, slot_ends, merge_ends = torch.stack(
        [task_counts, task_counts * is_split, is_split]
    ).cumsum(1, dtype=torch.int32)
    first_slots = slot_ends - task_counts * is_split
    columns = count_to(column_count + 1)
    place = torch.stack(
        [columns // (key_heads * key_tiles), columns // key_tiles % key_heads, columns % key_tiles],
        1,
    )
    place[-1, 0].fill_(0)
    place[-1, 2].fill_(key_tiles)

    task = count_to(column_count + most_splits)
    own = torch.searchsorted(task_ends, task, right=True).clamp(max=column_count)
    per_column = [begins, starts[1::2], lengths, task_counts, task_ends - task_counts, first_slots]
    begin, first_masked, length, count, first_task, first_slot = torch.stack(per_column)[:, own]
    nth, step = task - first_task, (length + count - 1) // count
    begin, end = begin + (nth * step).minimum(length), begin + (nth * step + step).minimum(length)
    slot = torch.where(count > 1, first_slot + nth, NO_SLOT)
    ranges = torch.stack([begin, first_masked.clamp(begin, end), end, slot], 1)
    longest_first = ((begin - end) * _LENGTH_CLASSES // longest).argsort(stable=True)
    tasks = torch.cat([place[own], ranges], 1)[longest_first]

    merged = torch.searchsorted(merge_ends, count_to(most_splits), right=True).clamp(
        max=column_count
    )
    merges = torch.cat([place, first_slots[:, None], slot_ends[:, None]], 1)[merged]
    no_scratch = tasks.new_empty(0, dtype=torch.float32)
    worker_starts = count_to(len(tasks) + 1)
    return DeviceSchedule(tasks, visits, masks, merges, worker_starts, 2 * most_splits, no_scratch)
