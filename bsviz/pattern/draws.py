"""Which blocks a `random` rule picks."""

import numpy as np

from bsviz.cache import SizedCache
from bsviz.pattern.hashing import pair_hash
from bsviz.pattern.indices import Indices, positions, slabs
from bsviz.pattern.layout import block_list, build_layout, dense_blocks
from bsviz.pattern.rules import Random
from bsviz.pattern.spec import Spec

_draws: SizedCache[Indices] = SizedCache(lambda blocks: blocks.nbytes, max_bytes=2**26)


def realised_blocks(spec: Spec, rule: Random) -> Indices:
    """[count, 2] of (query block, key block): the saved ones while they apply, else a draw."""
    saved = spec.saved_draw(rule)
    return draw(spec, rule) if saved is None else block_list(saved)


def listed_blocks(spec: Spec) -> Indices:
    """[count, 2] of the blocks that are on without a formula: drawn, or added by hand."""
    drawn = [realised_blocks(spec, rule) for rule in spec.rules if isinstance(rule, Random)]
    return np.concatenate([*drawn, block_list(spec.add_blocks)])


def draw(spec: Spec, rule: Random) -> Indices:
    return _draws.get(spec.draw_digest(rule), lambda: _draw(spec, rule))


def _draw(spec: Spec, rule: Random) -> Indices:
    count = min(rule.per_row, spec.blocks)
    if count == 0:
        return block_list(())
    free = dense_blocks(spec) & ~build_layout(spec, spec.deterministic_rules).active
    index = positions(spec.blocks)
    for rows in slabs(spec.blocks, spec.blocks):
        hashes = pair_hash(rule.seed, index[rows, None], index)
        hashes[~free[rows]] = np.iinfo(np.uint32).max
        free[rows] &= hashes <= np.partition(hashes, count - 1, axis=1)[:, [count - 1]]
    return np.argwhere(free).astype(np.int32)
