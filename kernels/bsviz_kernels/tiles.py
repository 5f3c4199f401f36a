"""A sparse grid of tiles with token masks, and its conversion to tiles of another shape."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.signedinteger]
PackedMasks = NDArray[np.uint8]
"""[masks, height, ceil(width / 8)]; column c is bit c % 8 of byte c // 8."""

FULL = -1
"""The mask id of a tile in which every pair is allowed."""

MAX_PIECES = 2**27
_EMPTY = -2
_BYTES_AT_A_TIME = 2**24


class TooManyTilesError(ValueError):
    """Cutting a pattern into the kernel's tiles would take too much memory."""


@dataclass(frozen=True, eq=False)
class Tiles:
    """The active tiles of a seq_len × seq_len mask, in row-major order.

    Pairs past seq_len are never allowed, so a tile that reaches past the end always has a mask.
    `rows`, `columns` and `mask_ids` are [active tiles]. A mask id indexes `masks`, or is FULL.
    """

    seq_len: int
    height: int
    width: int
    rows: Indices
    columns: Indices
    mask_ids: Indices
    masks: PackedMasks

    @property
    def row_count(self) -> int:
        return -(-self.seq_len // self.height)

    @property
    def pairs(self) -> int:
        """The pairs multiplied when each tile is computed whole."""
        return len(self.rows) * self.height * self.width

    @property
    def nbytes(self) -> int:
        return 3 * self.rows.nbytes + self.masks.nbytes


def pack(masks: NDArray[np.bool_]) -> PackedMasks:
    """Packs [..., height, width] booleans into [..., height, ceil(width / 8)] bytes."""
    return np.packbits(masks, axis=-1, bitorder="little")


def unpack(masks: PackedMasks, width: int) -> NDArray[np.bool_]:
    """The inverse of `pack`: returns [..., height, width] booleans."""
    return np.unpackbits(masks, axis=-1, count=width, bitorder="little").view(bool)


def _words(masks: PackedMasks) -> NDArray[np.unsignedinteger]:
    """[masks, words]: each mask in the widest integers that fit, which are faster than bytes."""
    size = masks.shape[1] * masks.shape[2]
    return np.ascontiguousarray(masks).reshape(-1, size).view(f"u{math.gcd(size, 8)}")


def pairs_in(masks: PackedMasks) -> Indices:
    """Counts the allowed pairs in each mask. Returns [masks]."""
    return np.bitwise_count(_words(masks)).sum(axis=1, dtype=np.int64)


def distinct_masks(masks: PackedMasks) -> tuple[PackedMasks, Indices]:
    """Returns the distinct masks, and [masks] indices that map each given mask to one of them.

    The masks are sorted by their bytes, so the result does not depend on the given order.
    """
    words = _words(masks)
    order = words.view(f"V{words.shape[1] * words.itemsize}").ravel().argsort(kind="stable")
    words, is_new = words.take(order, axis=0), np.ones(len(order), bool)
    is_new[1:] = (words[1:] != words[:-1]).any(axis=1)
    places = np.empty(len(order), np.int32)
    places[order] = is_new.cumsum() - 1
    return masks.take(order[is_new], axis=0), places


def _batches(indices: Indices, bytes_each: int) -> list[Indices]:
    step = max(1, _BYTES_AT_A_TIME // bytes_each)
    return [indices[start : start + step] for start in range(0, len(indices), step)]


def transpose(tiles: Tiles) -> Tiles:
    """Returns the same pairs with keys as rows."""
    order = tiles.columns.argsort(kind="stable")
    rows, columns, mask_ids = tiles.columns[order], tiles.rows[order], tiles.mask_ids[order]
    masks = np.empty((len(tiles.masks), tiles.width, -(-tiles.height // 8)), np.uint8)
    step = max(1, _BYTES_AT_A_TIME // (tiles.width * masks.shape[2]))
    for start in range(0, len(masks), step):
        some = slice(start, start + step)
        masks[some] = _transposed_masks(tiles.masks[some])[:, : tiles.width]
    return Tiles(tiles.seq_len, tiles.width, tiles.height, rows, columns, mask_ids, masks)


def _transposed_masks(masks: PackedMasks) -> PackedMasks:
    """Returns [masks, 8 × ceil(width / 8), ceil(height / 8)], without unpacking the masks."""
    count, height, row_bytes = masks.shape
    column_bytes = -(-height // 8)
    by_column = np.zeros((count, row_bytes, 8 * column_bytes), np.uint8)
    by_column[..., :height] = masks.swapaxes(1, 2)
    # Bit b of every byte belongs to column 8 × byte + b. packbits takes any nonzero byte as 1.
    by_bit = np.stack([np.packbits(by_column & 1 << bit, bitorder="little") for bit in range(8)])
    columns = by_bit.view(f"V{column_bytes}").T.ravel()
    return columns.view(np.uint8).reshape(count, 8 * row_bytes, column_bytes)


def retile(source: Tiles, height: int, width: int) -> Tiles:
    """Returns the same pairs in tiles of another shape.

    A *piece* is the overlap of a source tile and a new tile. Most pieces have the same mask as many
    others, so each piece mask is computed once.
    """
    if (height, width) == (source.height, source.width):
        return source
    count = len(source.rows) * _max_overlaps(source.height, height)
    count *= _max_overlaps(source.width, width)
    if count > MAX_PIECES:
        raise TooManyTilesError(
            f"This pattern cuts into {count:,} pieces for tiles of {height}×{width}, and the limit "
            f"is {MAX_PIECES:,}. Make it shorter or sparser."
        )
    if source.height % height == source.width % width == width % 8 == 0:
        return _split(source, height, width)
    if height % source.height == width % source.width == source.width % 8 == 0:
        return _join_whole(source, height, width)
    return _join_pieces(source, height, width)


def _split(source: Tiles, height: int, width: int) -> Tiles:
    """Retiles where each piece is a whole new tile, and is made of whole bytes of a source mask."""
    down, across = source.height // height, source.width // width
    # Moving each row of a piece as one element is much faster than moving its bytes.
    piece_rows = np.ascontiguousarray(source.masks).view(f"V{width // 8}")
    piece_rows = piece_rows.reshape(-1, down, height, across).swapaxes(2, 3)
    piece_masks = piece_rows.ravel().view(np.uint8).reshape(-1, height, width // 8)
    pairs = pairs_in(piece_masks)
    partial = np.flatnonzero((pairs > 0) & (pairs < height * width))
    # The extra entries at the end are the pieces of a full tile, which FULL (-1) selects.
    piece_ids = np.full(len(pairs) + down * across, FULL, np.int32)
    piece_ids[np.flatnonzero(pairs == 0)] = _EMPTY
    masks, piece_ids[partial] = distinct_masks(piece_masks.take(partial, axis=0))

    # The arrays are [down, source tiles, across], so the pieces of each new row are in order.
    mask_ids = piece_ids.reshape(-1, down, across).swapaxes(0, 1).take(source.mask_ids, axis=1)
    rows, columns = np.empty((2, *mask_ids.shape), np.int32)
    for nth in range(across):
        rows[..., nth] = source.rows * down + np.arange(down, dtype=np.int32)[:, None]
        columns[..., nth] = source.columns * across + nth
    kept = np.flatnonzero(mask_ids != _EMPTY)
    if down > 1:
        kept = kept[rows.take(kept).argsort(kind="stable")]
    rows, columns, mask_ids = rows.take(kept), columns.take(kept), mask_ids.take(kept)
    return Tiles(source.seq_len, height, width, rows, columns, mask_ids, masks)


def _join_whole(source: Tiles, height: int, width: int) -> Tiles:
    """Retiles where each piece is a whole source tile, and is made of whole bytes of a new mask."""
    down, across = height // source.height, width // source.width
    column_count = -(-source.seq_len // width)
    place_of_piece = (source.rows // down).astype(
        np.int64
    ) * column_count + source.columns // across
    places = np.sort(place_of_piece)
    places = places[np.diff(places, prepend=-1) != 0]
    # Two extra masks at the end are the ones that _EMPTY (-2) and FULL (-1) select.
    extra = np.zeros((2, *source.masks.shape[1:]), np.uint8)
    extra[FULL] = 255
    piece_ids = np.full((len(places), down, across), _EMPTY, np.int32)
    piece_ids[places.searchsorted(place_of_piece), source.rows % down, source.columns % across] = (
        source.mask_ids
    )
    partial = np.flatnonzero((piece_ids != FULL).any(axis=(1, 2)))
    # Tiles with the same pieces have the same mask, so only one of them is built.
    distinct_ids, distinct_of_tile = distinct_masks(piece_ids[partial].view(np.uint8))
    pieces = np.concatenate([source.masks, extra])[distinct_ids.view(np.int32)]
    masks, mask_of_distinct = distinct_masks(
        pieces.transpose(0, 1, 3, 2, 4).reshape(-1, height, width // 8)
    )
    mask_ids = np.full(len(places), FULL, np.int32)
    mask_ids[partial] = mask_of_distinct[distinct_of_tile]
    rows, columns = (part.astype(np.int32) for part in np.divmod(places, column_count))
    return Tiles(source.seq_len, height, width, rows, columns, mask_ids, masks)


def _join_pieces(source: Tiles, height: int, width: int) -> Tiles:
    """Retiles to any shape. A new tile's mask is the union of its pieces' masks."""
    column_count = -(-source.seq_len // width)
    places, piece_mask_ids, piece_masks = _pieces(source, height, width, column_count)
    pairs = pairs_in(piece_masks)[piece_mask_ids]
    order = np.flatnonzero(pairs)
    order = order[np.argsort(places[order], kind="stable")]
    places, piece_mask_ids, pairs = places[order], piece_mask_ids[order], pairs[order]

    starts = np.flatnonzero(np.diff(places, prepend=-1))
    piece_counts = np.diff(starts, append=len(places))
    partial = np.add.reduceat(pairs, starts) < height * width
    joined = np.flatnonzero(partial & (piece_counts > 1))
    unions = piece_masks[piece_mask_ids[starts[joined]]]
    for nth in range(1, int(piece_counts[joined].max(initial=0))):
        more = np.flatnonzero(piece_counts[joined] > nth)
        unions[more] |= piece_masks[piece_mask_ids[starts[joined[more]] + nth]]

    mask_of_tile = piece_mask_ids[starts]
    mask_of_tile[joined] = len(piece_masks) + np.arange(len(joined))
    used, use_of_tile = np.unique(mask_of_tile[partial], return_inverse=True)
    masks, mask_of_use = distinct_masks(np.concatenate([piece_masks, unions])[used])
    mask_ids = np.full(len(starts), FULL, np.int32)
    mask_ids[partial] = mask_of_use[use_of_tile]
    rows, columns = (part.astype(np.int32) for part in np.divmod(places[starts], column_count))
    return Tiles(source.seq_len, height, width, rows, columns, mask_ids, masks)


def _max_overlaps(old: int, new: int) -> int:
    return (old + new - int(np.gcd(old, new)) - 1) // new + 1


def _overlaps(index: Indices, old: int, new: int) -> tuple[Indices, Indices]:
    """Finds the new tiles that each old tile overlaps along one axis, given the two tile sizes.

    Returns two arrays of [old tiles, overlaps]: the index of the new tile, and the offset in tokens
    at which the old tile starts in it. An offset of -old or less means that they do not overlap.
    """
    start = index.astype(np.int64)[:, None] * old
    target = start // new + np.arange(_max_overlaps(old, new))
    return target, start - target * new


def _pieces(
    source: Tiles, height: int, width: int, column_count: int
) -> tuple[Indices, Indices, PackedMasks]:
    """Returns each piece's new tile (as a row-major index) and mask index, and the piece masks."""
    rows, tops = _overlaps(source.rows, source.height, height)
    columns, lefts = _overlaps(source.columns, source.width, width)
    rows, tops, columns, lefts = rows[..., None], tops[..., None], columns[:, None], lefts[:, None]
    overlapping = (tops > -source.height) & (lefts > -source.width)

    offset_stride, id_count = source.width + width, len(source.masks) + 1
    offsets = (tops + source.height) * offset_stride + lefts + source.width
    piece_keys = offsets * id_count + (source.mask_ids[:, None, None] - FULL)
    piece_keys, piece_mask_ids = np.unique(piece_keys[overlapping], return_inverse=True)
    piece_masks = np.empty((len(piece_keys), height, -(-width // 8)), np.uint8)
    offsets, starts = np.unique(piece_keys // id_count, return_index=True)
    for offset, same in zip(
        offsets, np.split(np.arange(len(piece_keys)), starts[1:]), strict=False
    ):
        top, left = offset // offset_stride - source.height, offset % offset_stride - source.width
        for some in _batches(same, height * max(width, source.width)):
            piece_masks[some] = _piece_masks(
                source, piece_keys[some] % id_count + FULL, top, left, (height, width)
            )
    return (rows * column_count + columns)[overlapping], piece_mask_ids, piece_masks


def _piece_masks(
    source: Tiles, mask_ids: Indices, top: int, left: int, shape: tuple[int, int]
) -> PackedMasks:
    """Places each source mask with its corner at (top, left) of an empty new tile of `shape`."""
    piece_masks = np.zeros((len(mask_ids), *shape), bool)
    window = piece_masks[:, max(top, 0) : top + source.height, max(left, 0) : left + source.width]
    first_row, first_column = max(-top, 0), max(-left, 0)
    masked = mask_ids != FULL
    rows = source.masks[mask_ids[masked], first_row : first_row + window.shape[1]]
    window[~masked] = True
    window[masked] = unpack(rows, first_column + window.shape[2])[..., first_column:]
    return pack(piece_masks)
