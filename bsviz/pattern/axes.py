"""Most rules depend on one coordinate of a block, so a line of blocks stands for the whole grid."""

from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bsviz.pattern.indices import Indices, positions

Axis = Literal["query", "key", "distance"]


def line(axis: Axis, blocks: int) -> tuple[Indices, Indices]:
    """(queries, keys) of one block for each value of the coordinate."""
    if axis != "distance":
        return positions(blocks), positions(blocks)
    distances = blocks - 1 - positions(2 * blocks - 1)
    return np.maximum(distances, 0), np.maximum(-distances, 0)


def as_grid(axis: Axis, values: NDArray[Any], blocks: int) -> NDArray[Any]:
    """A [blocks, blocks] view of a line's values."""
    if axis == "distance":
        return sliding_window_view(values, blocks)[::-1]
    return np.broadcast_to(values[:, None] if axis == "query" else values, (blocks, blocks))


def at_blocks(axis: Axis, values: NDArray[Any], queries: Indices, keys: Indices) -> NDArray[Any]:
    """A line's values at the listed blocks."""
    if axis == "distance":
        return values.take(keys - queries + len(values) // 2)
    return values.take(queries if axis == "query" else keys)
