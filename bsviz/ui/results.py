"""Figures derived from a pattern, shared by all visitors and keyed on the pattern's digest."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from bsviz.analysis import graph, hop_map
from bsviz.analysis import work as counting
from bsviz.analysis.owners import Owners, block_owners
from bsviz.analysis.warnings import warnings_for
from bsviz.cache import SizedCache
from bsviz.figures.blocks import pattern_png
from bsviz.pattern import Pattern, Stack
from bsviz.ui import waiting

# A larger graph could hold up the other visitors, so it goes to a worker.
_MOST_NODES_IN_SERVER = 512
_MOST_BLOCKS_AT_ONCE = 2048
_large_build = threading.Lock()

Value = TypeVar("Value")
Source = TypeVar("Source", bound=Pattern | Stack)

_works: SizedCache[counting.Work] = SizedCache(lambda work: 0, max_bytes=0, max_entries=1024)
_warnings: SizedCache[list[str]] = SizedCache(lambda warnings: 0, max_bytes=0)
_owners: SizedCache[Owners] = SizedCache(lambda owners: owners.nbytes, max_bytes=2**28)
_thumbnails: SizedCache[bytes] = SizedCache(len, max_bytes=2**24)
_hops: SizedCache[hop_map.HopMap] = SizedCache(lambda hops: hops.worst.nbytes, max_bytes=2**26)


def _built(build: Callable[[Pattern], Value], pattern: Pattern) -> Value:
    """Large layouts are built one at a time, which bounds the memory and leaves the others a core."""
    by_token = any(rule.unit == "tokens" for rule in pattern.rules)
    is_large = (pattern.seq_len // 8 if by_token else pattern.blocks) > _MOST_BLOCKS_AT_ONCE
    with _large_build if is_large else contextlib.nullcontext():
        return build(pattern)


def work(pattern: Pattern) -> counting.Work:
    return _works.get(pattern.digest, lambda: _built(counting.work, pattern))


def warnings(pattern: Pattern) -> list[str]:
    # The digest leaves out the order of the rules, which these results name.
    return _warnings.get((pattern.digest, pattern.rules), lambda: warnings_for(pattern))


def owners(pattern: Pattern) -> Owners:
    return _owners.get((pattern.digest, pattern.rules), lambda: _built(block_owners, pattern))


def thumbnail(pattern: Pattern) -> bytes:
    key = pattern.digest, pattern.rules
    return _thumbnails.get(key, lambda: pattern_png(pattern, owners(pattern), 256))


def small(source: Source, seq_len: int, most_blocks: int) -> Source:
    """A likeness of a pattern or stack at that length. Masks make it slow, so a worker builds it."""
    # The container is always there, so that a wait does not shift the page's elements.
    with st.container():
        if source.seq_len <= seq_len:
            return source
        found: Source = waiting.result(
            "small", "bsviz.pattern.miniature:nameless", source, seq_len, most_blocks
        )
    return found


def reach_is_quick(pattern: Pattern) -> bool:
    if pattern.blocks > _MOST_NODES_IN_SERVER:
        return False
    return pattern.seq_len <= _MOST_NODES_IN_SERVER * graph.node_size(pattern)[0]


def hops(source: Pattern | Stack, slot: str = "hops") -> hop_map.HopMap:
    """Waits, with a progress bar, for a stack or a large graph."""
    if isinstance(source, Pattern) and reach_is_quick(source):
        return _hops.get(source.digest, lambda: hop_map.hop_map(source))
    found: hop_map.HopMap = waiting.result(slot, "bsviz.analysis.hop_map:hop_map", source)
    return found
