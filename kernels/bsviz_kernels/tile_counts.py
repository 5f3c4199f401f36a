"""Counts how many square tiles of each side hold an allowed pair, without building them."""

import numpy as np

from bsviz_kernels.tiles import FULL, MAX_PIECES, Tiles, retile
from bsviz_kernels.tuning import ceil_div, tile_side

SIDES = (16, 32, 64, 128)
_LONG_COLUMN_RATIO = 3


def active_tiles(blocks: Tiles) -> dict[int, int]:
    """The count for each of `SIDES`, except those for which `retile` would refuse the pattern."""
    usual = tile_side(blocks.height)
    tiles = blocks if blocks.height % usual == 0 else retile(blocks, usual, usual)
    return {
        side: _smaller(tiles, side) if tiles.height % side == 0 else _larger(tiles, usual, side)
        for side in SIDES
        if len(blocks.rows) * (ceil_div(blocks.height, side) + 1) ** 2 <= MAX_PIECES
    }


def share_in_long_columns(blocks: Tiles) -> float:
    """The share of the active blocks that are in a column several times as long as the mean."""
    lengths = np.bincount(blocks.columns, minlength=blocks.row_count)
    return float(
        lengths[lengths > _LONG_COLUMN_RATIO * lengths.mean()].sum() / max(1, lengths.sum())
    )


def _smaller(tiles: Tiles, side: int) -> int:
    """For a side that divides the side of `tiles`."""
    across = tiles.height // side
    # Any byte of a piece's rows shows that the piece is active. Rows are joined first, which is faster.
    rows = np.bitwise_or.reduce(tiles.masks.reshape(-1, across, side, tiles.width // 8), axis=2)
    pieces = rows.reshape(-1, across * across, side // 8).any(axis=2).sum(axis=1)
    uses = np.bincount(tiles.mask_ids - FULL, minlength=1 + len(pieces))
    return int(uses[0] * across * across + uses[1:] @ pieces)


def _larger(tiles: Tiles, usual: int, side: int) -> int:
    """For a multiple of `usual`, which divides the side of `tiles`."""
    tiles, factor = retile(tiles, usual, usual), side // usual
    places = (tiles.rows // factor).astype(np.int64) * tiles.row_count + tiles.columns // factor
    places.sort()
    return int(np.count_nonzero(np.diff(places, prepend=-1)))
