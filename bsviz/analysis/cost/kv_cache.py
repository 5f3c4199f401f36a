"""Counts the keys that a decoder must keep in its KV cache.

A key is *live* from its own step until the last query that attends it. A key that no query attends
is never live.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from bsviz.analysis import local
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, slabs
from bsviz.pattern.pattern import layout_of
from bsviz.progress import Report, silent
from bsviz_kernels.tiles import unpack

MOST_POINTS = 1024


@dataclass(frozen=True, eq=False)
class KeptKeys:
    peak: int
    steps: Indices
    live: Indices
    """The number of live keys at each of `steps`. The step of the peak is one of them."""


def _last_queries(pattern: Pattern) -> Indices:
    """[seq_len]: for each key token, the last query that attends it, or -1."""
    if local.is_local(pattern):
        return local.last_linked([pattern], np.arange(pattern.seq_len)).clip(
            max=pattern.seq_len - 1
        )
    layout, size = layout_of(pattern), pattern.block_size
    full = layout.full
    last_full = np.where(full.any(axis=0), pattern.blocks - full[::-1].argmax(axis=0), 0)
    last = np.repeat(last_full * size - 1, size)
    # Of the blocks in one column that share a mask, only the last can hold a key's last query.
    groups = layout.partial_blocks[:, 1].astype(np.int64) * len(layout.masks) + layout.mask_ids
    last_blocks = len(groups) - 1 - np.unique(groups[::-1], return_index=True)[1]
    for slab in slabs(len(last_blocks), size * size):
        some = last_blocks[slab]
        ids, use = np.unique(layout.mask_ids[some], return_inverse=True)
        masks = unpack(layout.masks[ids], size)
        within = np.where(masks.any(axis=1), size - 1 - masks[:, ::-1].argmax(axis=1), -1)[use]
        rows, columns = layout.partial_blocks[some].T.astype(np.int64) * size
        queries = np.where(within < 0, -1, rows[:, None] + within)
        np.maximum.at(last, (columns[:, None] + np.arange(size)).ravel(), queries.ravel())
    return last[: pattern.seq_len]


def live_keys(*patterns: Pattern) -> Indices:
    """[seq_len]: how many keys are live while each token is decoded.

    Several patterns are the query heads that share one key head.
    """
    if not all(pattern.causal for pattern in patterns):
        raise PatternError("Only a causal pattern can be decoded token by token.")
    last = reduce(np.maximum, map(_last_queries, patterns))
    dropped = np.bincount(last[last >= 0] + 1, minlength=len(last) + 1)[:-1]
    return np.cumsum((last >= 0) - dropped)


def kept_keys(pattern: Pattern, report: Report = silent) -> KeptKeys:
    live = live_keys(pattern)
    steps = np.union1d(np.linspace(0, len(live) - 1, MOST_POINTS).astype(int), live.argmax())
    return KeptKeys(int(live.max()), steps, live[steps])


def cache_bytes(keys: int, head_size: int, element_bytes: int) -> int:
    """The bytes of the keys and their values. `keys` is summed over layers and heads."""
    return 2 * keys * head_size * element_bytes
