"""A least-recently-used cache bounded by bytes, since one layout can outweigh a thousand others."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class SizedCache(Generic[Value]):
    """Thread-safe. The newest entry is always kept, however large."""

    def __init__(self, size_of: Callable[[Value], int], max_bytes: int, max_entries: int = 256):
        self._size_of = size_of
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if (found := self.find(key)) is not None:
            return found
        # Built outside the lock, so that a slow entry holds up no other thread.
        value = build()
        with self._lock:
            value = self._entries.setdefault(key, value)
            self._trim()
        return value

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            self._trim()

    def _trim(self) -> None:
        # Sizes are taken afresh because entries may grow after they are stored.
        total = sum(map(self._size_of, self._entries.values()))
        while len(self._entries) > 1 and (
            total > self._max_bytes or len(self._entries) > self._max_entries
        ):
            total -= self._size_of(self._entries.popitem(last=False)[1])
