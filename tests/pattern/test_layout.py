import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bsviz
import oracle
from bsviz.analysis.work.counts import empty_tokens
from bsviz.pattern import limits
from bsviz.pattern.layout import block_layout, bounds, draws
from bsviz.pattern.layout.painting import painted_layout
from bsviz.pattern.pattern import fresh_layout, layout_of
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


@settings(max_examples=600)
@given(patterns(longest=120), st.sampled_from([1, 2, 5, 64]))
def test_the_layout_and_its_counts_agree_with_the_token_mask(pattern, patch):
    mask, size = pattern.token_mask(), pattern.block_size
    with mock.patch.object(bounds, "PATCH", patch):
        assert_tiles_hold(fresh_layout(pattern).tiles(), mask)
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


@pytest.mark.parametrize("shape", [(16, 16), (32, 16), (16, 64), (128, 64), (12, 8), (5, 12)])
@settings(max_examples=60)
@given(patterns(longest=260, sizes=(1, 4, 8, 24, 48, 64, 100, 256)))
def test_tiles_of_any_shape_hold_the_same_pairs(shape, pattern):
    tiles = retile(layout_of(pattern).tiles(), *shape)
    assert_tiles_hold(tiles, pattern.token_mask())
    assert_tiles_hold(transpose(tiles), pattern.token_mask().T)


@settings(max_examples=400)
@given(patterns(longest=120))
def test_a_list_of_the_dense_blocks_gives_the_same_layout_as_the_grid(pattern):
    pattern = pattern.replace(documents=pattern.document_lengths)
    with mock.patch.object(bounds, "_MOST_LISTED_SHARE", 0):
        from_grid = fresh_layout(pattern)
    with mock.patch.object(bounds, "_MOST_LISTED_SHARE", 1):
        assert bounds.few_dense_blocks(pattern)
        from_list = fresh_layout(pattern)
    assert_tiles_hold(from_list.tiles(), pattern.token_mask())
    np.testing.assert_equal(vars(from_list), vars(from_grid))


@pytest.mark.parametrize("block_size", [64, 128])
@pytest.mark.parametrize("per_document", [False, True])
@pytest.mark.parametrize(
    "rules",
    [
        [{"type": "dense"}],
        [window(100, "tokens"), {"type": "global", "unit": "tokens", "positions": [0, 1, -1]}],
        [window(1)],
        [{"type": "chunks", "unit": "tokens", "size": 90, "shift": 7}],
        [{"type": "prefix", "unit": "tokens", "size": 40}],
    ],
    ids=["dense", "token window and globals", "block window", "chunks", "prefix"],
)
@pytest.mark.parametrize("seed", range(4))
def test_packed_documents_of_random_lengths_are_exact(seed, rules, per_document, block_size):
    random = np.random.default_rng(seed)
    seq_len = 2048 - seed // 2 * 37
    cuts = np.sort(random.integers(0, seq_len, random.integers(4, 32)))
    documents = np.diff(cuts, prepend=0, append=seq_len)
    fields = {"causal": seed % 2 == 0, "documents": documents, "per_document": per_document}
    pattern = make(seq_len, block_size, *rules, **fields)
    tiles, mask = layout_of(pattern).tiles(), pattern.token_mask()
    assert_tiles_hold(tiles, mask)
    assert_tiles_hold(transpose(retile(tiles, 64, 32)), mask.T)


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
    with pytest.raises(bsviz.PatternError, match=r"token pairs.*limit of 1,073,741,824"):
        bsviz.work(make(65_536, 128, {"type": "scatter", "density": 0.1}))
    with pytest.raises(bsviz.PatternError, match="Use the block mask"):
        make(65_536, 128).token_mask()


@pytest.mark.parametrize(
    "rules",
    [
        [{"type": "diagonals", "unit": "tokens", "stride": stride} for stride in range(3, 67)],
        [{"type": "neighborhood", "unit": "tokens", "width": 1001, "radius": 400}],
        [{"type": "random", "per_row": 3}, {"type": "scatter", "density": 0.1}],
    ],
)
def test_a_pattern_far_past_the_limit_is_refused(rules):
    with pytest.raises(bsviz.PatternError, match="limit"):
        bsviz.work(make(2**17, 128, *rules))


@settings(max_examples=300)
@given(patterns(), st.sampled_from([1, 3]))
def test_the_limit_on_evaluated_pairs_is_exact(pattern, patch):
    with mock.patch.object(bounds, "PATCH", patch):
        draws.listed_grid(pattern)
        with mock.patch.object(
            block_layout, "block_masks", wraps=block_layout.block_masks
        ) as evaluate:
            fresh_layout(pattern)
        _, rules, samples = evaluate.call_args.args
        needed = len(samples.keys) * pattern.block_size**2 * max(1, len(rules))
        with mock.patch.object(limits, "MAX_EVALUATED_PAIRS", needed):
            fresh_layout(pattern)
        with (
            mock.patch.object(limits, "MAX_EVALUATED_PAIRS", needed - 1),
            pytest.raises(bsviz.PatternError, match="limit"),
        ):
            fresh_layout(pattern)


def test_any_rows_of_the_dense_blocks_can_be_asked_for():
    pattern = make(20, 2, causal=True, documents=[7, 13])
    for rows in (slice(3, 5), slice(None, None, 4), slice(None, None, -1)):
        assert np.array_equal(
            block_layout.dense_blocks(pattern, rows), block_layout.dense_blocks(pattern)[rows]
        )


def test_blocks_that_a_draw_fills_do_not_count_toward_the_limit():
    rules = {"type": "scatter", "density": 0.1}, {"type": "random", "per_row": 512}
    assert bsviz.work(make(65_536, 128, *rules)).density == 1


def test_one_more_block_among_a_million_is_counted():
    pattern = make(65_536, 64, window(2))
    more = pattern.replace(add_blocks=[[700, 3]])
    assert bsviz.work(more).active_blocks == bsviz.work(pattern).active_blocks + 1


@settings(max_examples=150)
@given(patterns(longest=120), st.data())
def test_painting_on_a_finished_layout_gives_the_same_layout_as_a_new_one(pattern, data):
    blocks = st.lists(st.tuples(*[st.integers(0, pattern.blocks - 1)] * 2), max_size=5)
    painted = pattern.replace(add_blocks=data.draw(blocks), remove_blocks=data.draw(blocks))
    found = painted_layout(painted, fresh_layout(painted.replace(add_blocks=(), remove_blocks=())))
    assume(found)
    for name, expected in vars(fresh_layout(painted)).items():
        np.testing.assert_array_equal(getattr(found, name), expected, err_msg=name, strict=True)
