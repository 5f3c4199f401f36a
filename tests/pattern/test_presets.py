import pytest

import bsviz


@pytest.mark.parametrize(
    ("name", "blocks"), [("diagonal", 64), ("tridiagonal", 190), ("dense", 4096)]
)
def test_block_counts(name, blocks):
    assert bsviz.work(bsviz.preset(name)).active_blocks == blocks


def test_bigbird_has_its_published_shape():
    mask = bsviz.preset("bigbird", seq_len=4096).block_mask()
    assert mask.sum() == 622
    assert mask[[0, -1]].all()
    assert mask[:, [0, -1]].all()
    assert set(mask[2:-2].sum(1)) == {8}


@pytest.mark.parametrize(("blocks", "percent"), [(16, 62.5), (64, 27.2), (256, 16.3), (1024, 13.5)])
def test_window_stripes_globals_stays_quadratic(blocks, percent):
    pattern = bsviz.preset("Window + stripes + globals", seq_len=64 * blocks)
    assert round(100 * bsviz.work(pattern).block_fraction, 1) == percent


def test_an_unknown_preset_gets_a_suggestion():
    with pytest.raises(bsviz.PatternError, match='did you mean "bigbird"'):
        bsviz.preset("bigbrid")
