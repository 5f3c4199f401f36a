"""Divides lists of key tiles into steps of bounded memory, for the PyTorch back end."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bsviz.compute.blockwise import step_elements
from bsviz_kernels.lists.records import ChosenLists, ListPlan, PatternLists, Placement
from bsviz_kernels.tuning import power_of_two_at_least


class Step(NamedTuple):
    """Some query groups. The first two axes are the batch and the list heads, or have size 1."""

    tokens: Tensor
    """[batch, 1, groups, tokens per group]: indices into q. Those outside q are unused."""
    keys: Tensor
    """[batch, list heads, groups, keys]: indices into k. They can be wrong where none is allowed."""
    allowed: Tensor
    """[batch, list heads, groups, tokens per group, keys]"""


def steps(plan: ListPlan, query: Tensor, value: Tensor) -> Iterator[Step]:
    """Every query that has an allowed key is in exactly one step."""
    if isinstance(plan.lists, PatternLists):
        return _pattern_steps(plan.lists, plan.placement, query, value)
    return _chosen_steps(plan.lists, plan.placement, query, value)


def _groups_per_step(query: Tensor, value: Tensor, list_heads: int, tokens: int, keys: int) -> int:
    batch, heads, _, head_size = query.shape
    per_key = max(heads * tokens, list_heads * max(head_size, value.shape[3]))
    return max(1, step_elements(query.device) // (batch * keys * per_key))


def _count_to(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, device=like.device)


def _chosen_steps(
    lists: ChosenLists, placement: Placement, query: Tensor, value: Tensor
) -> Iterator[Step]:
    (batch, _, query_len, _), key_len = query.shape, value.shape[2]
    block_count, width = -(-key_len // lists.block_size), min(lists.block_size, key_len)
    height = min(lists.query_block, query_len)
    first_position = placement.per_sample(value)[0].view(-1, 1, 1, 1)
    group_count, slots = lists.blocks.shape[2:]
    per_step = _groups_per_step(query, value, lists.list_heads, height, slots * width)
    for group in _count_to(group_count, query).split(per_step):
        blocks = lists.blocks[:, :, group].long()
        blocks = blocks.where((blocks >= 0) & (blocks < block_count), block_count).sort().values
        is_repeat = blocks.diff(prepend=torch.full_like(blocks[..., :1], -1)) == 0
        first_keys = blocks.masked_fill(is_repeat, block_count) * lists.block_size
        keys = (first_keys[..., None] + _count_to(width, query)).flatten(3)
        tokens = (group[:, None] * height + _count_to(height, query)).expand(batch, 1, -1, -1)
        ends = torch.full_like(tokens, key_len)
        if lists.causal:
            ends = ends.minimum(first_position + tokens + 1)
        ends = ends.where(tokens < query_len, 0).clamp(min=0).int()
        yield Step(tokens, keys, keys.clamp(max=key_len).int()[..., None, :] < ends[..., None])


def _pattern_steps(
    lists: PatternLists, placement: Placement, query: Tensor, value: Tensor
) -> Iterator[Step]:
    query_len, key_tiles = query.shape[2], -(-value.shape[2] // lists.width)
    first_position, first_key, key_count = (
        each.view(-1, 1, 1, 1) for each in placement.per_sample(value)
    )
    # Groups start at multiples of their size in the pattern, so each lies in one row of tiles.
    size = min(lists.height, power_of_two_at_least(query_len))
    group_count = -(-(query_len + size - 1) // size)
    tokens = _count_to(group_count * size, query).view(-1, size) - first_position % size
    positions = first_position + tokens
    is_active = (
        (tokens >= 0) & (tokens < query_len) & (positions >= 0) & (positions < lists.seq_len)
    )
    if placement.spans is not None:
        is_active &= positions < key_count
    row = (positions[..., :1] // lists.height).clamp(0, lists.row_count - 1)
    if lists.pattern_ids is not None:
        row = row + lists.pattern_ids[..., None, None] * lists.row_count
    first_visits = lists.bounds[row, 0]
    lengths = (lists.bounds[row, 2] - first_visits) * is_active.any(3, keepdim=True)

    for length, groups in _by_length(lengths, lists.longest_row):
        keys_per_group = min(length, key_tiles) * lists.width
        per_step = _groups_per_step(query, value, lists.list_heads, size, keys_per_group)
        for group in groups.split(per_step):
            nth = _count_to(length, query)
            visit = (first_visits[:, :, group] + nth).clamp(max=len(lists.visits) - 1)
            is_used = nth < lengths[:, :, group]
            if length > key_tiles:
                # The pattern is longer than k, and only the tiles inside k are gathered.
                is_used &= lists.visits[visit, 0] < key_tiles
                inside = is_used.byte().argsort(descending=True, stable=True)[..., :key_tiles]
                visit, is_used = visit.gather(3, inside), is_used.gather(3, inside)
            column, mask_id = lists.visits[visit].unbind(-1)
            keys = (column[..., None] * lists.width + _count_to(lists.width, query)).flatten(3)
            words = _mask_words(lists, mask_id, positions[:, :, group] % lists.height)
            words = words * (is_used[..., None, :] & is_active[:, :, group, :, None])[..., None]
            allowed = _bits(words)[..., : lists.width].flatten(4)
            allowed.view(torch.uint8).mul_((keys < key_count)[..., None, :].view(torch.uint8))
            yield Step(tokens[:, :, group], first_key + keys, allowed)


def _by_length(lengths: Tensor, longest: int) -> Iterator[tuple[int, Tensor]]:
    """Takes [batch, list heads, groups, 1]. Yields a length, and the groups that are padded to it."""
    if not lengths.is_cpu:
        if longest:
            yield longest, _count_to(lengths.shape[2], lengths)
        return
    needed = lengths.amax((0, 1, 3))
    for length in needed[needed > 0].unique().tolist():
        yield length, (needed == length).nonzero()[:, 0]


def _mask_words(lists: PatternLists, mask_id: Tensor, row_in_tile: Tensor) -> Tensor:
    """Takes [..., visits] and [..., tokens]. Returns [..., tokens, visits, words]."""
    mask_id = mask_id[..., None, :]
    words = lists.masks.transpose(1, 2)[mask_id.clamp(min=0), row_in_tile[..., None]]
    return words.masked_fill(mask_id[..., None] < 0, -1)


def _bits(words: Tensor) -> Tensor:
    """Unpacks int32 [..., words] into [..., 32 × words] booleans, lowest bit first."""
    byte = words.contiguous().view(torch.uint8)
    # A table gives the eight booleans of a byte at once, as one 64-bit element.
    table = (_count_to(256, words)[:, None] >> _count_to(8, words) & 1).bool().view(torch.int64)
    return table[:, 0].index_select(0, byte.flatten().int()).view(byte.shape).view(torch.bool)
