"""Refuses a small file or link that would be a great deal of work to read, before any is done."""

import contextlib
from typing import Any

from bsviz.errors import PatternError
from bsviz.pattern import bits
from bsviz.pattern.limits import MAX_BLOCKS, MAX_MASK_BYTES, MAX_VISITOR_DRAWS


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _draw_size(spec: dict[str, Any]) -> int:
    """Reading a spec draws its saved random blocks again, to see whether they add anything."""
    sizes = spec.get("seq_len"), spec.get("block_size")
    if not all(type(size) is int and size > 0 for size in sizes):
        return 0
    saved = sum(
        isinstance(rule, dict) and "realised" in rule for rule in _entries(spec.get("rules"))
    )
    return int(saved * min(MAX_BLOCKS, -(-spec["seq_len"] // spec["block_size"])) ** 2)


def check(value: Any, from_visitor: bool) -> None:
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
    if (
        from_visitor
        and sum(_draw_size(spec) for spec in specs if isinstance(spec, dict)) > MAX_VISITOR_DRAWS
    ):
        raise PatternError(
            'it has too many large random rules for the app to check. Leave out their "realised" '
            "fields, or read it with bsviz.load_stack."
        )
    total = 0
    for text in texts:
        with contextlib.suppress(ValueError):
            total += bits.side_of(text) ** 2 // 8
    if total > MAX_MASK_BYTES:
        raise PatternError(
            f"its masks unpack to {total >> 20:,} MiB, and the limit is {MAX_MASK_BYTES >> 20} MiB; "
            "give them in blocks, or as rules."
        )
