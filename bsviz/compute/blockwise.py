"""The PyTorch back end for a call with no options: it multiplies only each row's active tiles.

Such a call needs neither the lse nor the deltas, so it returns zeros for them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from bsviz.compute import fused_cpu
from bsviz_kernels.options import Options
from bsviz_kernels.tiles import FULL, Tiles, retile, unpack
from bsviz_kernels.tuning import tile_side


def step_elements(device: torch.device) -> int:
    """The elements in a step's largest temporary tensor. On a CPU it should fit in the cache. On
    other devices it should be large, so that few kernels are launched.
    """
    return 2**20 if device.type == "cpu" else 2**25


class _Step(NamedTuple):
    """Rows of tiles that hold equally many active tiles, for one query head."""

    head: int
    rows: Tensor
    """[rows]"""
    columns: Tensor
    """[rows, tiles per row]"""
    partial: tuple[Tensor, Tensor]
    """The places in `columns` of the tiles that have a mask."""
    forbidden: Tensor
    """[partial tiles, side, side]"""
    may_be_empty: bool
    """Whether a query may have no allowed key. That is impossible in a row with a full tile."""


class BlockwisePlan:
    """The active square tiles of each query head."""

    def __init__(self, blocks: Sequence[Tiles], block_size: int) -> None:
        self.side = tile_side(block_size)
        retiled = {tiles: retile(tiles, self.side, self.side) for tiles in set(blocks)}
        self.heads = [retiled[tiles] for tiles in blocks]
        self.nbytes = sum(tiles.nbytes for tiles in retiled.values())

    def steps(self, query: Tensor) -> Iterator[_Step]:
        """Divides the work for `query`, [batch, heads, tokens, head size], into small steps."""
        batch, _, _, head_size = query.shape
        budget = step_elements(query.device)
        tiles_per_step = budget // (batch * self.side * max(self.side, head_size))
        for tiles in dict.fromkeys(self.heads):
            lengths = np.bincount(tiles.rows, minlength=tiles.row_count)
            starts = lengths.cumsum() - lengths
            for length in np.unique(lengths[lengths > 0]):
                same_length, rows_per_step = (
                    np.flatnonzero(lengths == length),
                    tiles_per_step // length,
                )
                for rows in np.array_split(
                    same_length, -(-len(same_length) // max(1, rows_per_step))
                ):
                    places = starts[rows, None] + np.arange(length)
                    is_partial = tiles.mask_ids[places] != FULL
                    partial, may_be_empty = np.nonzero(is_partial), bool(is_partial.all(1).any())
                    forbidden = ~unpack(tiles.masks[tiles.mask_ids[places][partial]], self.side)
                    arrays = rows, tiles.columns[places].astype(np.int64), *partial, forbidden
                    row, column, partial_row, partial_column, masks = [
                        torch.from_numpy(array.copy()).to(query.device) for array in arrays
                    ]
                    masked = partial_row, partial_column
                    for head, own in enumerate(self.heads):
                        if own is tiles:
                            yield _Step(head, row, column, masked, masks, may_be_empty)


def _tiled(tensor: Tensor, side: int) -> Tensor:
    """Splits the token axis: [batch, heads, tiles, side, head size], padded, in float32 or wider."""
    tensor = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    if tensor.shape[2] % side:
        tensor = torch.nn.functional.pad(tensor, (0, 0, 0, -tensor.shape[2] % side))
    return tensor.unflatten(2, (-1, side))


def _untiled(tensor: Tensor, like: Tensor) -> Tensor:
    """The inverse of `_tiled`: returns a tensor with the shape and dtype of `like`."""
    return tensor.flatten(2, 3)[:, :, : like.shape[2]].to(like.dtype).contiguous()


def _gather(tensor: Tensor, head: int, columns: Tensor) -> Tensor:
    """Concatenates the active tiles of each row. Returns [batch, rows, keys, head size]."""
    gathered = tensor[:, head].index_select(1, columns.flatten())
    return gathered.view(len(tensor), len(columns), -1, tensor.shape[-1])


def _weights(scaled_query: Tensor, key: Tensor, step: _Step) -> Tensor:
    """Returns the softmax over the allowed keys, [batch, rows, side, keys]. Empty rows are 0."""
    scores = scaled_query @ key.mT
    by_tile = scores.unflatten(-1, (step.columns.shape[1], -1)).transpose(2, 3)
    rows, columns = step.partial
    if len(rows):
        masked = by_tile[:, rows, columns].masked_fill_(step.forbidden, -torch.inf)
        by_tile[:, rows, columns] = masked
    if not step.may_be_empty:
        return scores.softmax(-1)
    empty = scores.amax(-1, keepdim=True) == -torch.inf
    weights = scores.softmax(-1)
    return weights.masked_fill_(empty, 0) if empty.any() else weights


def can_use_fused_cpu(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        query.is_cpu
        and query.shape[3] == value.shape[3]
        # A caller's `sdpa_kernel` can clear this flag, which also governs the CPU's fused kernel.
        and torch.backends.cuda.flash_sdp_enabled()
        # That kernel has no forward-mode derivative.
        and all(unpack_dual(each).tangent is None for each in (query, key, value))
    )


def forward(
    plan: BlockwisePlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """See `Backend.forward`."""
    queries, keys, values = (_tiled(tensor, plan.side) for tensor in (query, key, value))
    no_lse = queries.new_zeros(query.shape[:3])
    if can_use_fused_cpu(query, key, value):
        outputs = fused_cpu.forward(plan.heads, options.scale, queries, keys, values)
        # A NaN may come from a masked key, which the steps below keep out.
        if not outputs.sum().isnan():
            return _untiled(outputs, query), no_lse
    group = query.shape[1] // key.shape[1]
    outputs = queries.new_zeros((*queries.shape[:4], value.shape[3]))
    for step in plan.steps(query):
        own, key_head = (slice(None), step.head, step.rows), step.head // group
        weights = _weights(
            queries[own] * options.scale, _gather(keys, key_head, step.columns), step
        )
        outputs[own] = weights @ _gather(values, key_head, step.columns)
    return _untiled(outputs, query), no_lse


def backward(
    plan: BlockwisePlan,
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    results: Sequence[Tensor],
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """See `Backend.backward`. It recomputes the weights, so it holds only one step's at a time."""
    tiled = [_tiled(tensor, plan.side) for tensor in (query, key, value, output_grad)]
    queries, keys, values, output_grads = tiled
    query_grads, key_grads, value_grads = (tensor.new_zeros(tensor.shape) for tensor in tiled[:3])
    group = query.shape[1] // key.shape[1]
    for step in plan.steps(query):
        own, key_head = (slice(None), step.head, step.rows), step.head // group
        scaled_query, gathered_keys = (
            queries[own] * options.scale,
            _gather(keys, key_head, step.columns),
        )
        weights = _weights(scaled_query, gathered_keys, step)
        weight_grads = output_grads[own] @ _gather(values, key_head, step.columns).mT
        score_grads = weights * (weight_grads - (weights * weight_grads).sum(-1, keepdim=True))
        query_grads[own] = score_grads @ gathered_keys * options.scale
        for total, part in (
            (key_grads, score_grads.mT @ scaled_query),
            (value_grads, weights.mT @ output_grads[own]),
        ):
            by_tile = part.view(len(part), -1, plan.side, part.shape[-1])
            total[:, key_head].index_add_(1, step.columns.flatten(), by_tile)
    grads = _untiled(query_grads, query), _untiled(key_grads, key), _untiled(value_grads, value)
    return *grads, queries.new_zeros(query.shape[:3])
