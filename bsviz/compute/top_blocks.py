"""Chooses key blocks by the product of a query with each block's mean key."""

import torch
from torch import Tensor

from bsviz.compute import checks
from bsviz.compute.calls import check_placement
from bsviz.compute.derivatives import inside_transform
from bsviz.compute.dispatch import is_traced
from bsviz.compute.selected import checked_selection
from bsviz.errors import PatternError
from bsviz_kernels.lists.records import Placement

# Scores are computed for this many pairs of a list and a block at a time, to bound the memory.
_SCORES_AT_A_TIME = 2**24
# A query's own block scores _OWN_SCORE divided by a distance in tokens, which is always more than
# _LARGEST_SCORE.
_LARGEST_SCORE, _OWN_SCORE = 1e28, 1e38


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
    The blocks that hold the queries' own tokens come first, in order. The others follow by their
    score: the product of their mean key with the mean of the queries, over all heads that share the
    keys.

    With `causal`, the scores use only each list's first query, and only the blocks before that
    query's block are ranked. So no list depends on a token after its first query.
    """
    checks.check_heads(q, k)
    q, k = checks.in_one_dtype(q, k)
    selection = checked_selection(block_size, query_block, causal)
    start, starts = checks.split_query_start(query_start, q)
    if query_start is None:
        checks.require_query_start(q, k)
    count = checks.checked_size("count", count)
    if (queries := min(selection.query_block, q.shape[2])) > count * selection.block_size:
        raise PatternError(
            f"count is {count}, but the {queries} queries of one list lie in more than {count} blocks "
            f"of {selection.block_size}. Raise count, or lower query_block."
        )
    start = 0 if start is None else start
    choose = _operator if is_traced(q) or inside_transform() else _choose
    return choose(q.detach(), k.detach(), starts, start, count, *selection)


def _means(tensor: Tensor, size: int) -> Tensor:
    """Averages [batch, heads, tokens, head size] over runs of `size` tokens. The last may be short."""
    dtype, whole = torch.promote_types(tensor.dtype, torch.float32), tensor.shape[2] // size
    if whole * size == tensor.shape[2]:
        return tensor.unflatten(2, (whole, size)).mean(3, dtype=dtype)
    rest = tensor[:, :, whole * size :].mean(2, keepdim=True, dtype=dtype)
    return torch.cat([_means(tensor[:, :, : whole * size], size), rest], 2)


def _choose(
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

    first_end = block_size - query_start
    block_ends = torch.arange(first_end, first_end + key_len, block_size, device=q.device)
    if query_starts is not None:
        block_ends = block_ends - placement.per_sample(k)[0].view(-1, 1, 1, 1)
    kept = min(count, mean_keys.shape[2])
    lists_at_a_time = max(1, _SCORES_AT_A_TIME // max(1, batch * key_heads * mean_keys.shape[2]))
    parts = []
    for nth, queries in enumerate(scoring.split(lists_at_a_time, 2)):
        with torch.autocast(q.device.type, enabled=False):
            scores = queries @ mean_keys.mT
        first = nth * lists_at_a_time * query_block
        first_tokens = torch.arange(
            first, first + queries.shape[2] * query_block, query_block, device=q.device
        )
        # How far each block ends after each list's first query.
        ahead = block_ends - first_tokens[:, None]
        is_later = ahead >= query_block + block_size
        if query_len % query_block:
            is_later |= block_ends >= query_len + block_size
        # Whatever q and k hold, the own blocks rank first, and the earliest of them highest.
        scores.nan_to_num_(-_LARGEST_SCORE).clamp_(-_LARGEST_SCORE, _LARGEST_SCORE)
        scores = torch.where(
            ahead > 0 if causal else (ahead > 0) & ~is_later, _OWN_SCORE / ahead, scores
        )
        if causal:
            scores.masked_fill_(is_later, -torch.inf)
        best, blocks = scores.topk(kept)
        parts.append(blocks.int().masked_fill_(best.isneginf(), -1))
    chosen = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
    return chosen if kept == count else torch.nn.functional.pad(chosen, (0, count - kept), value=-1)


_operator = torch.library.custom_op("bsviz::top_blocks", _choose, mutates_args=())


@_operator.register_fake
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
