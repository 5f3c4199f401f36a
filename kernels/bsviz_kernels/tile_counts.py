"""Counts the active square tiles of each side. It builds only the tiles of the usual side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsviz_kernels.tiles import FULL, MAX_PIECES, Indices, Tiles, retile
from bsviz_kernels.tuning import ceil_div, tile_side

SIDES = (16, 32, 64, 128)
# A side is skipped above these limits, because building its tiles or masks would take too long.
_MOST_SMALLER_TILES, _MOST_LARGER_MASK_BYTES = 2**22, 2**25
_LONG_COLUMN_RATIO = 3


class Count(NamedTuple):
    active: int
    partial: int
    """The active tiles that need a mask."""


def tile_counts(blocks: Tiles) -> dict[int, Count]:
    """The count for each of `SIDES` that the pattern is not too large for."""
    usual = tile_side(blocks.height)
    if len(blocks.rows) * (ceil_div(blocks.height, usual) + 1) ** 2 > MAX_PIECES:
        return {}
    tiles = retile(blocks, usual, usual)
    rows, columns, is_full = tiles.rows, tiles.columns, tiles.mask_ids == FULL
    counts = {
        side: count
        for side, count in _smaller(tiles).items()
        if len(rows) * (usual // side) ** 2 <= _MOST_SMALLER_TILES
    }
    for side in SIDES[SIDES.index(usual) :]:
        if side > usual:
            rows, columns, is_full = _doubled(rows, columns, is_full, tiles.row_count)
        partial = len(rows) - int(np.count_nonzero(is_full))
        if side == usual or partial * side**2 // 8 <= _MOST_LARGER_MASK_BYTES:
            counts[side] = Count(len(rows), partial)
    return counts


def share_in_long_columns(blocks: Tiles) -> float:
    """The share of the active blocks that are in a column several times as long as the mean."""
    lengths = np.bincount(blocks.columns, minlength=blocks.row_count)
    long = lengths[lengths > _LONG_COLUMN_RATIO * lengths.mean()]
    return float(long.sum() / max(1, lengths.sum()))


def _smaller(tiles: Tiles) -> dict[int, Count]:
    """The counts for the sides below that of `tiles`."""
    across, least = tiles.height // SIDES[0], SIDES[0]
    # One uint16 is one row of a piece of 16 × 16. Whole mask rows are moved as one element, so that
    # the reduction runs along the first axis, which is several times faster.
    mask_rows = np.ascontiguousarray(tiles.masks).view(f"V{tiles.width // 8}").reshape(-1, least)
    piece_rows = mask_rows.T.copy().view(np.uint16).reshape(least, -1, across, across)
    is_active = np.bitwise_or.reduce(piece_rows) != 0
    is_full = np.bitwise_and.reduce(piece_rows) == 0xFFFF
    uses = np.bincount(tiles.mask_ids - FULL, minlength=1 + len(tiles.masks))
    counts = {}
    for side in SIDES[: SIDES.index(tiles.height)]:
        pieces = (tiles.height // side) ** 2
        active, full = (
            int(uses[1:] @ each.reshape(-1, pieces).sum(axis=1)) for each in (is_active, is_full)
        )
        counts[side] = Count(int(uses[0]) * pieces + active, active - full)
        is_active, is_full = (
            _reduce_2x2(np.logical_or, is_active),
            _reduce_2x2(np.logical_and, is_full),
        )
    return counts


def _reduce_2x2(join: np.ufunc, grids: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Joins each square of 2 × 2 entries in [grids, rows, columns]."""
    halved = join(grids[..., ::2], grids[..., 1::2])
    joined: NDArray[np.bool_] = join(halved[:, ::2], halved[:, 1::2])
    return joined


def _doubled(
    rows: Indices, columns: Indices, is_full: NDArray[np.bool_], row_count: int
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """The rows, columns and fullness of the active tiles of twice the side."""
    # The lowest bit sorts a partial piece before the full pieces of the same tile.
    keys = ((rows // 2).astype(np.int64) * row_count + columns // 2) * 2 + is_full
    keys.sort()
    starts = np.flatnonzero(np.diff(keys // 2, prepend=-1))
    firsts, pieces = keys[starts], np.diff(starts, append=len(keys))
    return *np.divmod(firsts // 2, row_count), (pieces == 4) & (firsts % 2 == 1)
