import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings

import bsviz
import oracle
from bsviz.analysis.work import empty_tokens
from bsviz.pattern.pattern import layout_of
from bsviz_kernels.tiles import retile, transpose, unpack
from specs import make, patterns, window


def expand(tiles):
    """The tiles as one mask, overhang included."""
    rows, columns = tiles.row_count, -(-tiles.seq_len // tiles.width)
    grid = np.zeros((rows, columns, tiles.height, tiles.width), bool)
    full = np.ones((1, tiles.height, tiles.width), bool)
    masks = np.concatenate([unpack(tiles.masks, tiles.width), full])
    grid[tiles.rows, tiles.columns] = masks[tiles.mask_ids]
    return grid.swapaxes(1, 2).reshape(rows * tiles.height, -1)


def assert_tiles_hold(tiles, mask):
    expanded = expand(tiles)
    assert np.array_equal(expanded[: len(mask), : len(mask)], mask)
    assert expanded.sum() == mask.sum()
    assert (np.diff(tiles.rows.astype(int) * 10**6 + tiles.columns) > 0).all()
    stored = unpack(tiles.masks, tiles.width)
    assert len({each.tobytes() for each in stored}) == len(stored)
    assert all(each.any() and not each.all() for each in stored)


@settings(max_examples=1000)
@given(patterns(longest=120))
def test_the_layout_and_its_counts_agree_with_the_token_mask(pattern):
    mask, size = pattern.token_mask(), pattern.block_size
    assert_tiles_hold(layout_of(pattern).tiles(), mask)

    def per_block(tokens):
        padded = np.pad(tokens, (0, -pattern.seq_len % size))
        return padded.reshape(pattern.blocks, size, -1, size).sum((1, 3))

    pairs, work = per_block(mask), bsviz.work(pattern)
    dense = oracle.as_mask(pattern, oracle.dense_pairs(pattern))
    assert np.array_equal(pattern.block_mask(), pairs > 0)
    assert (work.allowed_pairs, work.dense_pairs) == (mask.sum(), dense.sum())
    assert work.active_blocks == (pairs > 0).sum() == work.block_pairs / size**2
    assert work.partial_blocks == ((pairs > 0) & (pairs < size**2)).sum()
    assert work.block_fraction == (pairs > 0).sum() / (per_block(dense) > 0).sum()
    assert np.array_equal(empty_tokens(pattern), np.flatnonzero(~mask.any(1)))


@pytest.mark.parametrize("shape", [(16, 16), (32, 16), (16, 64), (128, 64)])
@settings(max_examples=60)
@given(patterns(longest=260, sizes=(1, 4, 8, 24, 48, 64, 100, 256)))
def test_tiles_of_any_shape_hold_the_same_pairs(shape, pattern):
    tiles = retile(layout_of(pattern).tiles(), *shape)
    assert_tiles_hold(tiles, pattern.token_mask())
    assert_tiles_hold(transpose(tiles), pattern.token_mask().T)


def test_a_long_pattern_makes_no_token_sized_array():
    tracemalloc.start()
    work = bsviz.work(make(131_072, 128, window(1)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert work.active_blocks == 3070
    assert peak < 32 * 2**20


def test_equal_masks_of_token_rules_are_stored_once():
    sinks = {"type": "global", "unit": "tokens", "positions": [0, 1, 2, 3], "direction": "columns"}
    pattern = make(262_144, 128, window(1023, "tokens"), sinks, causal=True)
    assert len(layout_of(pattern).masks) == 4
    expected = sum(min(i + 1, 1024) + min(4, max(0, i - 1023)) for i in range(262_144))
    assert bsviz.work(pattern).allowed_pairs == expected


def test_token_rules_past_the_limit_are_refused():
    with pytest.raises(bsviz.PatternError, match=r"4,294,967,296 token pairs.*limit"):
        bsviz.work(make(65_536, 128, {"type": "scatter", "density": 0.1}))
    with pytest.raises(bsviz.PatternError, match="Use the block mask"):
        make(65_536, 128).token_mask()


def test_one_more_block_among_a_million_is_counted():
    pattern = make(65_536, 64, window(2))
    more = pattern.replace(add_blocks=[[700, 3]])
    assert bsviz.work(more).active_blocks == bsviz.work(pattern).active_blocks + 1
