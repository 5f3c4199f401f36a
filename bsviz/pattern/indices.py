"""Array types and index helpers shared by rules, masks and layouts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.signedinteger]
Mask = NDArray[np.bool_]

# Elements worked on at a time: few enough for the temporaries to stay in the CPU's cache.
SLAB_ELEMENTS = 2**19


class Span(NamedTuple):
    """Runs of `size` consecutive tokens, one starting at each of `first`."""

    first: Indices
    size: int

    @property
    def last(self) -> Indices:
        return self.first + (self.size - 1)


class Bounds(NamedTuple):
    """What is known of blocks without looking at their pairs. Both sides err toward undecided."""

    maybe_some: Mask
    surely_all: Mask


def same_run_bounds(run_of: Callable[[Indices], Indices], queries: Span, keys: Span) -> Bounds:
    """For pairs that lie in one run, where `run_of` numbers consecutive runs."""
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
    """Cuts range(count) into slices of about SLAB_ELEMENTS elements."""
    step = max(1, SLAB_ELEMENTS // max(1, elements_each))
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))
