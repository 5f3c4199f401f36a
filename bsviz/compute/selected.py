"""The public attention call for blocks that are chosen at run time."""

from typing import Any

from torch import Tensor

from bsviz.compute import checks
from bsviz.compute.calls import Inputs, Selection, checked_call
from bsviz.compute.dispatch import run
from bsviz.errors import PatternError


def selected_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    blocks: Tensor,
    block_size: int,
    *,
    query_block: int | None = None,
    causal: bool = False,
    scale: float | None = None,
    backend: str = "auto",
    query_start: int | Tensor | None = None,
    sinks: Tensor | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    deterministic: bool = True,
) -> Any:
    """Softmax attention over the key blocks that `blocks` lists for each group of queries.

    blocks: an int32 or int64 tensor [batch, key heads or query heads, ceil(queries / query_block),
        slots] of key block numbers. Their order does not matter, a repeated block counts once, and
        a negative or too large number is an unused slot.
    block_size: the keys in one block.
    query_block: how many consecutive queries share a list. It defaults to `block_size`.
    causal: whether a query attends only the keys up to its own token.

    The other arguments and the result are those of `attention`.
    """
    checks.check_heads(q, k, v)
    q, k, v = checks.in_one_dtype(q, k, v)
    selection = checked_selection(block_size, query_block, causal)
    _check_blocks(blocks, selection.query_block, q, k)
    start, starts = checks.split_query_start(query_start, q)
    if causal and query_start is None:
        checks.require_query_start(q, k)
    q, scale = checks.positive_scale(q, scale)
    call = checked_call(selection, start, scale, softcap, backend, return_lse, deterministic)
    return run(call, Inputs(q, k, v, checks.sinks_per_sample(sinks, q), starts, None, blocks))


def checked_selection(block_size: Any, query_block: Any, causal: Any) -> Selection:
    size = checks.checked_size("block_size", block_size)
    queries = size if query_block is None else checks.checked_size("query_block", query_block)
    return Selection(size, queries, checks.checked_flag("causal", causal))


def _check_blocks(blocks: Any, query_block: int, q: Tensor, k: Tensor) -> None:
    fits = isinstance(blocks, Tensor) and blocks.ndim == 4
    checks.checked_indices("blocks", blocks, q, fits, "[batch, heads, query blocks, slots]")
    (batch, heads, query_len, _), key_heads = q.shape, k.shape[1]
    lists = (query_len + query_block - 1) // query_block
    heads_fit = blocks.shape[1] == key_heads or blocks.shape[1] == heads
    if blocks.shape[0] != batch or not heads_fit or blocks.shape[2] != lists:
        named_heads = f"{heads}" if heads == key_heads else f"{key_heads} or {heads}"
        raise PatternError(
            f"blocks has shape {list(blocks.shape)}, but {query_len} queries with query_block "
            f"{query_block} need [{batch}, {named_heads}, {lists}, slots]."
        )
