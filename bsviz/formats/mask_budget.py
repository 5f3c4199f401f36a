"""Refuses a file or link whose compressed masks would unpack to too much, before any is unpacked."""

import contextlib
from typing import Any

from bsviz.errors import PatternError
from bsviz.pattern import bits
from bsviz.pattern.limits import MAX_MASK_BYTES


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def check(value: Any) -> None:
    """`value` is parsed JSON of any shape. What is malformed is left for the spec to name."""
    if not isinstance(value, dict):
        return
    specs = [value, *(spec for heads in _entries(value.get("layers")) for spec in _entries(heads))]
    rules = [
        rule for spec in specs if isinstance(spec, dict) for rule in _entries(spec.get("rules"))
    ]
    texts = {
        text
        for rule in rules
        if isinstance(rule, dict) and isinstance(text := rule.get("bits"), str)
    }
    total = 0
    for text in texts:
        with contextlib.suppress(ValueError):
            total += bits.side_of(text) ** 2 // 8
    if total > MAX_MASK_BYTES:
        raise PatternError(
            f"its masks unpack to {total >> 20:,} MiB, and the limit is {MAX_MASK_BYTES >> 20} MiB; "
            "give them in blocks, or as rules."
        )
