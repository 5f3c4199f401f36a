import pytest
from hypothesis import given

import bsviz
from bsviz.pattern.pattern import layout_of
from bsviz.replay.timeline import H200
from bsviz_kernels import tile_choice, tuning
from bsviz_kernels.tile_counts import SIDES, tile_counts
from specs import make, patterns, window


def chosen(pattern, head_size=128, heads=16, card=H200, **settings):
    shapes = tile_choice.Shapes(card, 2, head_size, pattern.block_size, **settings)
    return tile_choice.for_blocks(shapes, [layout_of(pattern).tiles()], heads)


def tokens(keys, block_size, seq_len=16_384):
    return make(seq_len, block_size, window(keys - 1, "tokens"), causal=True)


@given(patterns(longest=700, sizes=(5, 16, 24, 32, 64, 96, 100, 128, 192, 256)))
def test_the_counts_are_those_of_the_token_mask(pattern):
    mask = pattern.token_mask()
    for side in SIDES:
        starts = range(0, pattern.seq_len, side)
        pairs = [mask[y : y + side, x : x + side].sum() for y in starts for x in starts]
        counts = sum(each > 0 for each in pairs), sum(0 < each < side**2 for each in pairs)
        assert tile_counts(layout_of(pattern).tiles())[side] == counts


@pytest.mark.parametrize(("keys", "head_size", "side"), [(128, 64, 64), (4096, 128, 128)])
@pytest.mark.parametrize("block_size", [16, 32, 64, 100, 128, 512])
def test_equal_pairs_get_the_same_kernels_in_any_block_size(keys, head_size, side, block_size):
    choice = chosen(tokens(keys, block_size), head_size)
    assert (choice.forward_side, choice.configs) == (side, tuning.choose(H200, 2, head_size, side))


@pytest.mark.parametrize("block_size", SIDES)
def test_scattered_blocks_keep_their_own_side(block_size):
    pattern = make(8192, block_size, {"type": "random", "per_row": 256 // block_size})
    assert chosen(pattern).configs == tuning.choose(H200, 2, 128, block_size)


def test_tiles_that_would_all_need_a_mask_must_save_more():
    # A quarter of the blocks is active, so every tile of 128 is, but none is full.
    assert chosen(make(8192, 16, {"type": "random", "per_row": 112})).forward_side == 16
    assert chosen(make(8192, 16, window(56))).forward_side == 128


def test_the_side_stays_where_little_is_saved_or_nothing_was_measured():
    assert chosen(tokens(4096, 16)).forward_side == 128
    assert chosen(tokens(4096, 16, seq_len=256), heads=1).forward_side == 16
    assert chosen(tokens(4096, 16), portable=True).forward_side == 16
    assert chosen(tokens(4096, 16), head_size=32).forward_side == 16
    assert chosen(tokens(4096, 16), card=tuning.INTERPRETER_CARD).forward_side == 16


def test_the_fused_kernel_is_for_long_and_even_columns_and_equal_head_sizes():
    assert chosen(tokens(4096, 64)).fused.tile_m == 128
    assert chosen(tokens(128, 128)).fused is None
    assert chosen(bsviz.preset("window-stripes-globals", 16_384, 128)).fused is None
    assert chosen(tokens(4096, 128), value_size=64).fused is None
    assert chosen(tokens(4096, 128), head_size=256).fused is None
