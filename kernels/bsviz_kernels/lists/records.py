"""What the list kernels are asked to compute. The PyTorch back end takes the same records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsviz_kernels.device_schedule import upload
from bsviz_kernels.schedule import mask_words, visit_table
from bsviz_kernels.tiles import Tiles, retile
from bsviz_kernels.tuning import Card

FARTHEST_START = 2**30
"""A query start is clamped to this distance from 0, so that positions fit in 32 bits."""


class Placement(NamedTuple):
    """Where the queries lie among the keys."""

    query_starts: Tensor | None
    """[batch] integers, contiguous: the index in k of each sample's first query."""
    spans: Tensor | None
    """[batch, 2] integers, contiguous: the start and end of each sample's real keys."""
    query_start: int
    """The index for all samples, if `query_starts` is None."""

    def per_sample(self, key: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns three int64 tensors [batch]: the first query's position, the index in k of
        position 0, and the number of real keys.
        """
        batch, _, key_len, _ = key.shape
        zeros = key.new_zeros(batch, dtype=torch.int64)
        first = zeros + (self.query_start if self.query_starts is None else self.query_starts)
        first = first.clamp(-FARTHEST_START, FARTHEST_START)
        if self.spans is None:
            return first, zeros, zeros + key_len
        start, end = self.spans.long().clamp(0, key_len).unbind(1)
        return first - start, start, (end - start).clamp(min=0)


class PatternLists(NamedTuple):
    """The active tiles of some patterns, row by row. They serve every position and length."""

    bounds: Tensor
    """[patterns × rows + 1, 3]: each row's first visit, first masked visit and end visit."""
    visits: Tensor
    """[visits, VisitField]. In a row, the full tiles and the masked ones each ascend."""
    masks: Tensor
    """As in a `Schedule`."""
    pattern_ids: Tensor | None
    """[batch, list heads]: which pattern each has, or None if there is only one."""
    list_heads: int
    """How many heads have their own lists: the key heads if each has one pattern, or all heads."""
    seq_len: int
    height: int
    width: int
    causal: bool
    longest_row: int
    most_visits: int
    """The visits of the largest pattern."""

    @property
    def row_count(self) -> int:
        return -(-self.seq_len // self.height)

    @property
    def nbytes(self) -> int:
        return self.bounds.nbytes + self.visits.nbytes + self.masks.nbytes


class ChosenLists(NamedTuple):
    """The arguments of `bsviz.selected_attention` that say which pairs are allowed."""

    blocks: Tensor
    """[batch, list heads, ceil(queries / query_block), slots]"""
    block_size: int
    query_block: int
    causal: bool

    @property
    def list_heads(self) -> int:
        return self.blocks.shape[1]


class ListPlan(NamedTuple):
    lists: PatternLists | ChosenLists
    placement: Placement
    card: Card
    element_bytes: int
    """The size of an element, for the choice of tiles."""
    portable: bool = False
    """Rules out the Hopper kernels."""
    needs_lse: bool = True
    """False lets the PyTorch back end leave the lse unset, since its backward pass needs none."""


def pattern_lists(
    blocks: Sequence[Sequence[Tiles]],
    key_heads: int,
    tile: tuple[int, int],
    causal: bool,
    device: torch.device,
) -> PatternLists:
    """`blocks[sample][query head]` are a pattern's active blocks. All have the same length."""
    distinct = list(dict.fromkeys(each for sample in blocks for each in sample))
    number = {each: at for at, each in enumerate(distinct)}
    ids = np.array([[number[each] for each in sample] for sample in blocks], np.int32)
    by_key_head = ids.reshape(len(ids), key_heads, -1)
    if (by_key_head == by_key_head[..., :1]).all():
        ids = by_key_head[..., 0]

    tiled = [retile(each, *tile) for each in distinct]
    masks, first_mask = mask_words(tiled)
    visits, starts = zip(*(visit_table((each,), first_mask) for each in tiled), strict=True)
    offsets = np.cumsum([0, *map(len, visits)])
    edges = np.concatenate([each[:-1] + at for each, at in zip(starts, offsets, strict=False)])
    edges = np.r_[edges, [offsets[-1]] * 3]
    bounds = np.column_stack([edges[:-1:2], edges[1::2], edges[2::2]])
    # One unused entry keeps each table from being empty.
    tables = (
        bounds,
        np.concatenate([*visits, np.zeros((1, 2), np.int32)]),
        np.concatenate([masks, np.zeros((1, *masks.shape[1:]), np.int32)]),
        ids,
    )
    on_device = upload(tables, device)
    return PatternLists(
        on_device[0],
        on_device[1],
        on_device[2],
        pattern_ids=on_device[3] if len(distinct) > 1 else None,
        list_heads=ids.shape[1],
        seq_len=distinct[0].seq_len,
        height=tile[0],
        width=tile[1],
        causal=causal,
        longest_row=int((bounds[:, 2] - bounds[:, 0]).max()),
        most_visits=max(map(len, visits)),
    )
