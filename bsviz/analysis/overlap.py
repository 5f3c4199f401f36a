"""Where two patterns of one length differ, exact to the token."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bsviz.analysis.work import work
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.indices import slabs
from bsviz.pattern.pattern import tiles_of
from bsviz_kernels.tiles import pack, pairs_in


class Side(IntEnum):
    """What a cell holds. In a shrunken picture the lowest value wins, so differences stay visible."""

    NEITHER = -1
    EACH_MORE = 0
    FIRST_MORE = 1
    SECOND_MORE = 2
    SAME = 3


@dataclass(frozen=True, eq=False)
class Overlap:
    shared_pairs: int
    only_first: int
    only_second: int
    cell_size: int
    cells: NDArray[np.int8]
    """[cells, cells] of Side."""


def overlap(first: Pattern, second: Pattern) -> Overlap:
    if first.seq_len != second.seq_len:
        raise PatternError(
            f"A difference needs one length, and these have {first.seq_len:,} and "
            f"{second.seq_len:,} tokens."
        )
    size = min(first.block_size, second.block_size)
    both = [tiles_of(each, size) for each in (first, second)]
    count = both[0].row_count
    places = [tiles.rows.astype(np.int64) * count + tiles.columns for tiles in both]
    cells = np.full(count * count, Side.NEITHER, np.int8)
    cells[places[0]], cells[places[1]] = Side.FIRST_MORE, Side.SECOND_MORE
    common, *where = np.intersect1d(places[0], places[1], assume_unique=True, return_indices=True)

    # A full tile's mask id is -1, so its mask goes last.
    banks = [np.concatenate([tiles.masks, pack(np.ones((1, size, size), bool))]) for tiles in both]
    ids = [
        tiles.mask_ids[at] % len(bank) for tiles, at, bank in zip(both, where, banks, strict=True)
    ]
    kinds, kind_of = np.unique(
        ids[0].astype(np.int64) * len(banks[1]) + ids[1], return_inverse=True
    )
    shared, sides = np.zeros(len(kinds), np.int64), np.zeros(len(kinds), np.int8)
    for some in slabs(len(kinds), banks[0][0].size):
        mine, theirs = banks[0][kinds[some] // len(banks[1])], banks[1][kinds[some] % len(banks[1])]
        shared[some] = pairs_in(mine & theirs)
        more = pairs_in(mine) > shared[some], pairs_in(theirs) > shared[some]
        choices = [Side.EACH_MORE, Side.FIRST_MORE, Side.SECOND_MORE]
        sides[some] = np.select([more[0] & more[1], *more], choices, Side.SAME)
    cells[common] = sides[kind_of]
    total = int(shared[kind_of].sum())
    only = [work(each).allowed_pairs - total for each in (first, second)]
    return Overlap(total, only[0], only[1], size, cells.reshape(count, count))
