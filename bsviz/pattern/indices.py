"""Array types and index helpers shared by rules, masks and layouts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.signedinteger]
Mask = NDArray[np.bool_]

# Array elements per step of a loop. Temporary arrays of this size stay in the CPU's cache.
SLAB_ELEMENTS = 2**19


class Span(NamedTuple):
    """Runs of `size` consecutive positions. One run starts at each element of `first`."""

    first: Indices
    size: int

    @property
    def last(self) -> Indices:
        return self.first + (self.size - 1)


class Interval(NamedTuple):
    """The positions from `first` up to, but not including, `end`. The two arrays have the same
    shape. An interval is empty where `end <= first`.
    """

    first: Indices
    end: Indices


class Bounds(NamedTuple):
    """What is known about blocks without evaluating their pairs. When in doubt, `maybe_some` is
    True and `surely_all` is False.
    """

    maybe_some: Mask
    surely_all: Mask


def same_run_bounds(run_of: Callable[[Indices], Indices], queries: Span, keys: Span) -> Bounds:
    """Bounds for "the query and the key are in the same run", such as a chunk or a document.
    `run_of` gives the number of each position's run. The spans broadcast against each other.
    """
    query_first, query_last, key_first, key_last = (
        run_of(index).astype(np.int32)
        for index in (queries.first, queries.last, keys.first, keys.last)
    )
    return Bounds(
        (query_last >= key_first) & (key_last >= query_first),
        (query_last == key_first) & (key_last == query_first),
    )


def positions(count: int) -> Indices:
    return np.arange(count, dtype=np.int32)


def slabs(count: int, elements_each: int) -> Iterator[slice]:
    """Cuts range(count) into slices, so that each covers about SLAB_ELEMENTS array elements."""
    step = max(1, SLAB_ELEMENTS // max(1, elements_each))
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))
