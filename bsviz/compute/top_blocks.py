"""Chooses key blocks by the product of a query with each block's mean key."""

import torch
from torch import Tensor

from bsviz.compute import checks
from bsviz.compute.calls import check_placement
from bsviz.compute.selected import checked_selection
from bsviz_kernels.lists.records import Placement

# Scores are computed for this many pairs of a list and a block at a time, to bound the memory.
_SCORES_AT_A_TIME = 2**24


def top_blocks(
    q: Tensor,
    k: Tensor,
    block_size: int,
    count: int,
    *,
    query_block: int | None = None,
    causal: bool = False,
    query_start: int | Tensor | None = None,
) -> Tensor:
    """Chooses `count` key blocks for every `query_block` queries, as `selected_attention` takes them.

    Returns int32 [batch, key heads, ceil(queries / query_block), count], with -1 in unused slots.
    The blocks that hold the queries' own tokens come first. The others follow by their score: the
    product of their mean key with the mean of the queries, over all heads that share the keys.

    With `causal`, only the first query of each list scores, and only blocks before its own. So no
    list depends on a token after its first query.
    """
    checks.check_heads(q, k)
    q, k = checks.in_one_dtype(q, k)
    selection = checked_selection(block_size, query_block, causal)
    start, starts = checks.split_query_start(query_start, q)
    if query_start is None:
        checks.require_query_start(q, k)
    count = checks.checked_size("count", count)
    start = 0 if start is None else start
    return _top_blocks(q.detach(), k.detach(), starts, start, count, *selection)


def _means(tensor: Tensor, size: int) -> Tensor:
    """Averages [batch, heads, tokens, head size] over runs of `size` tokens. The last may be short."""
    dtype, whole = torch.promote_types(tensor.dtype, torch.float32), tensor.shape[2] // size
    means = tensor[:, :, : whole * size].unflatten(2, (whole, size)).mean(3, dtype=dtype)
    if whole * size == tensor.shape[2]:
        return means
    return torch.cat([means, tensor[:, :, whole * size :].mean(2, keepdim=True, dtype=dtype)], 2)


@torch.library.custom_op("bsviz::top_blocks", mutates_args=())
def _top_blocks(
    q: Tensor,
    k: Tensor,
    query_starts: Tensor | None,
    query_start: int,
    count: int,
    block_size: int,
    query_block: int,
    causal: bool,
) -> Tensor:
    (batch, key_heads, key_len, _), query_len = k.shape, q.shape[2]
    placement = Placement(query_starts, None, query_start)
    check_placement(placement, key_len)
    mean_keys = _means(k, block_size)
    scoring = q[:, :, ::query_block] if causal else _means(q, query_block)
    scoring = scoring.unflatten(1, (key_heads, -1)).mean(2, dtype=mean_keys.dtype)

    first_tokens = torch.arange(0, query_len, query_block, device=q.device)[:, None]
    last_tokens = (first_tokens + (query_block - 1)).clamp(max=query_len - 1)
    first_position = (
        query_start if query_starts is None else placement.per_sample(k)[0].view(-1, 1, 1, 1)
    )
    first_own, last_own = (
        (first_position + each) // block_size for each in (first_tokens, last_tokens)
    )
    block = torch.arange(mean_keys.shape[2], device=q.device)
    chosen = q.new_full((batch, key_heads, len(first_tokens), count), -1, dtype=torch.int32)
    kept, limits = min(count, len(block)), torch.finfo(mean_keys.dtype)
    step = max(1, _SCORES_AT_A_TIME // max(1, batch * key_heads * len(block)))
    for first in range(0, len(first_tokens), step):
        some = (..., slice(first, first + step), slice(None))
        with torch.autocast(q.device.type, enabled=False):
            scores = scoring[some] @ mean_keys.mT
        # Finite scores rank below the own blocks and above the future, whatever q and k hold.
        scores.nan_to_num_(limits.min, limits.max, limits.min)
        is_later = block > last_own[some]
        scores.masked_fill_((block >= first_own[some]) & ~is_later, torch.inf)
        if causal:
            scores.masked_fill_(is_later, -torch.inf)
        best, blocks = scores.topk(kept)
        chosen[:, :, first : first + step, :kept] = blocks.masked_fill_(best == -torch.inf, -1)
    return chosen


@_top_blocks.register_fake
def _(
    q: Tensor,
    k: Tensor,
    query_starts: Tensor | None,
    query_start: int,
    count: int,
    block_size: int,
    query_block: int,
    causal: bool,
) -> Tensor:
    lists = (q.shape[2] + query_block - 1) // query_block
    return q.new_empty((*k.shape[:2], lists, count), dtype=torch.int32)
