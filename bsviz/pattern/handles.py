"""Finds a pattern again from a number, for PyTorch operators, which cannot take a `Pattern`."""

import weakref
from typing import Any

from bsviz.cache import SizedCache
from bsviz.errors import PatternError

_RECENT_PATTERNS = 256


class Holder:
    """Every pattern with the same mask refers to one holder, which lives as long as any of them."""

    def __init__(self, pattern: Any) -> None:
        self.pattern = pattern


_holders: weakref.WeakValueDictionary[int, Holder] = weakref.WeakValueDictionary()
# A backward pass may run after the caller has dropped its pattern.
_recent: SizedCache[Holder] = SizedCache(lambda holder: 0, 0, max_entries=_RECENT_PATTERNS)
_in_graphs: dict[int, Holder] = {}


def register(handle: int, pattern: Any) -> Holder:
    return _holders.setdefault(handle, Holder(pattern))


def keep_for_ever(handle: int) -> None:
    """For a pattern that a compiled graph may hold as a constant."""
    _in_graphs[handle] = _holders[handle]


def find(handle: int) -> Any:
    if (holder := _holders.get(handle)) is None:
        raise PatternError(
            "This graph refers to a pattern that no longer exists, or was traced in another "
            "process. Keep the pattern for as long as the graph, or trace the graph again here."
        )
    _recent.get(handle, lambda: holder)
    return holder.pattern
