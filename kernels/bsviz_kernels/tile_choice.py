"""Chooses the tile side of each pass from the pairs that a call has to compute.

Large tiles multiply faster, and small ones hold fewer masked pairs. Counting the active tiles of each
side shows which is cheaper. So the speed depends on the allowed pairs, and little on the block size.
The costs were measured on an H200. Other kinds of card keep the side that suits the block size.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bsviz_kernels import tuning
from bsviz_kernels.tile_counts import SIDES, Count, share_in_long_columns, tile_counts
from bsviz_kernels.tiles import Tiles
from bsviz_kernels.tuning import Card, Config, Configs, ceil_div, padded_head_size


class Cost(NamedTuple):
    """The GPU time in nanoseconds that one head's square tile adds, and the overhead of a row."""

    tile: float
    row: float


# `benchmarks/tile_costs.py` measures these. The keys are the padded head size and the tile side,
# and the values are the forward pass and the two backward passes.
_COSTS = {
    (64, 16): (Cost(0.43, 1.80), Cost(1.18, 5.24)),
    (64, 32): (Cost(0.93, 3.68), Cost(2.87, 14.0)),
    (64, 64): (Cost(2.39, 4.08), Cost(6.16, 13.0)),
    (64, 128): (Cost(7.32, 17.4), Cost(22.0, 34.2)),
    (128, 16): (Cost(0.88, 2.56), Cost(2.20, 9.59)),
    (128, 32): (Cost(2.28, 6.75), Cost(6.89, 29.1)),
    (128, 64): (Cost(3.34, 8.68), Cost(10.1, 54.0)),
    (128, 128): (Cost(10.9, 19.4), Cost(37.5, 68.0)),
    (256, 16): (Cost(2.37, 6.39), Cost(5.32, 17.3)),
    (256, 32): (Cost(5.27, 13.7), Cost(37.0, 113)),
    (256, 64): (Cost(7.19, 16.3), Cost(22.2, 102)),
    (256, 128): (Cost(19.6, 39.9), Cost(83.6, 141)),
}
_COSTS_WITH_PACKED_HEADS = {
    (64, 16): (Cost(0.27, 1.64), Cost(0.93, 4.09)),
    (64, 32): (Cost(0.72, 3.90), Cost(2.56, 8.44)),
    (128, 16): (Cost(0.40, 3.33), Cost(1.65, 8.50)),
    (128, 32): (Cost(1.00, 5.85), Cost(5.33, 19.3)),
}
# The fused backward kernel's costs are for the square tiles of side 128.
_FUSED_COSTS = {64: Cost(17.5, 50.0), 128: Cost(31.5, 100.0)}
# While a long column runs, the other programs go on to later heads, and the L2 cache evicts this
# head's sums of dQ. A tile in such a column takes about 45% longer in the fused kernel.
_LONG_COLUMN_SURCHARGE = 0.45
# The cost of a row includes two partial tiles. Each further one costs about 30% more than a full one.
_MASKS_IN_ROW_COST, _MASK_SURCHARGE = 2, 0.3
_FORWARD, _BACKWARD = 0, 1
# Another side may have to be compiled, so it must save more than 4% and more than 5 µs.
_LEAST_SAVED_SHARE, _LEAST_SAVED_NANOSECONDS = 0.04, 5000


class Shapes(NamedTuple):
    """What the choice of kernels depends on, apart from the pairs. `tuning.choose` explains it."""

    card: Card
    element_bytes: int
    head_size: int
    block_size: int
    portable: bool = False
    value_size: int | None = None
    alike_heads: int = 1

    @property
    def padded_size(self) -> int:
        return padded_head_size(max(self.head_size, self.value_size or 0))

    @property
    def has_costs(self) -> bool:
        is_like_measured = self.card.capability == 90 and self.element_bytes == 2
        return is_like_measured and not self.portable and (self.padded_size, SIDES[0]) in _COSTS

    def configs(self, side: int) -> Configs:
        return tuning.choose(*self._replace(block_size=side))

    def packs_heads(self, side: int) -> bool:
        """Whether a tile of this side holds the queries of several heads that share keys."""
        return self.configs(side).forward.packed_heads > 1


class Choice(NamedTuple):
    forward_side: int
    configs: Configs
    fused: Config | None
    """The fused backward kernel, if it is predicted to be faster than the two separate ones."""


Work = Mapping[int, tuple[float, int]]
"""For each tile side, the `_weighted_tiles` and the rows of tiles, in all heads and samples."""


def _weighted_tiles(count: Count, rows: int) -> float:
    """The active tiles, and what their masks add to them."""
    return count.active + _MASK_SURCHARGE * max(0, count.partial - _MASKS_IN_ROW_COST * rows)


def for_blocks(shapes: Shapes, blocks: Sequence[Tiles], copies: int) -> Choice:
    """`blocks` has an entry for each head's pattern. The call repeats that list `copies` times."""
    if not shapes.has_costs:
        return for_work(shapes, {})
    distinct = Counter(blocks)
    counted = [(tile_counts(each), copies * heads) for each, heads in distinct.items()]
    work = {}
    for side in SIDES:
        if all(side in counts for counts, _ in counted):
            rows = ceil_div(blocks[0].seq_len, side)
            tiles = sum(heads * _weighted_tiles(counts[side], rows) for counts, heads in counted)
            work[side] = tiles, copies * len(blocks) * rows
    return for_work(shapes, work, max(map(share_in_long_columns, distinct)))


def for_work(shapes: Shapes, work: Work, long_share: float = 0) -> Choice:
    """Chooses among the sides in `work`. `long_share` is the fraction of tiles in long columns."""
    usual = tuning.tile_side(shapes.block_size)
    if not shapes.has_costs or usual not in work:
        return Choice(usual, shapes.configs(usual), None)

    def time(side: int, cost: Cost) -> float:
        return work[side][0] * cost.tile + work[side][1] * cost.row

    def best(direction: int) -> tuple[int, float]:
        times = {side: time(side, _costs(shapes, side)[direction]) for side in work}
        fastest = min(times, key=times.__getitem__)
        needed = max(_LEAST_SAVED_SHARE * times[usual], _LEAST_SAVED_NANOSECONDS)
        side = fastest if times[usual] - times[fastest] > needed else usual
        return side, times[side]

    (forward, _), (backward, backward_time) = best(_FORWARD), best(_BACKWARD)
    configs = shapes.configs(backward)._replace(forward=shapes.configs(forward).forward)
    largest, value_size = SIDES[-1], shapes.value_size or shapes.head_size
    fused = tuning.fused_backward(shapes.configs(largest), shapes.head_size, value_size)
    if fused and largest in work:
        tile, row = _FUSED_COSTS[shapes.padded_size]
        cost = Cost(tile * (1 + _LONG_COLUMN_SURCHARGE * long_share), row)
        if time(largest, cost) < backward_time:
            return Choice(forward, configs, fused)
    return Choice(forward, configs, None)


def _costs(shapes: Shapes, side: int) -> tuple[Cost, Cost]:
    table = _COSTS_WITH_PACKED_HEADS if shapes.packs_heads(side) else _COSTS
    return table[shapes.padded_size, side]
