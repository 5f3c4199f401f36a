"""Brings a pattern down to a short length. The result is a likeness, and is always shown as one."""

import itertools
import math
from typing import Any

import numpy as np

from bsviz.pattern import bits
from bsviz.pattern import rules as r
from bsviz.pattern.indices import positions
from bsviz.pattern.pattern import Pattern
from bsviz.pattern.rule import Block, Rule

# A shorter stride or chunk would turn most patterns into nearly dense ones.
_SHORTEST_PERIOD = 4


def _period(rule: Rule) -> int:
    return rule.size if isinstance(rule, r.Chunks) else getattr(rule, "stride", 1)


def _scaled(value: int, factor: float) -> int:
    """What was not 0 stays so."""
    return int(math.copysign(max(1, math.floor(abs(value) * factor + 0.5)), value)) if value else 0


def _changes(rule: Rule, old: int, new: int, factor: float) -> dict[str, Any]:
    """`old` and `new` are lengths in the rule's unit, and `factor` scales its distances."""
    share = new / old
    if isinstance(rule, r.Window):
        dilation = max(min(rule.dilation, 2), _scaled(rule.dilation, factor))
        return {
            "dilation": dilation,
            "radius": _scaled(rule.radius, factor * rule.dilation / dilation),
        }
    if isinstance(rule, (r.Columns, r.Diagonals, r.Chunks)):
        names = {"stride", "offset", "width", "size", "shift"} & type(rule).model_fields.keys()
        factor = max(factor, min(1, 2 / _period(rule)))
        return {name: _scaled(getattr(rule, name), factor) for name in names}
    if isinstance(rule, r.Global):
        inside = [at for at in rule.positions if -old <= at < old]
        return {"positions": sorted({math.floor(at * share) for at in inside})}
    if isinstance(rule, r.Prefix):
        return {"size": _scaled(rule.size, share)}
    if isinstance(rule, r.Random):
        return {"per_row": _scaled(rule.per_row, share), "realised": None}
    if isinstance(rule, r.Neighborhood):
        return {name: _scaled(getattr(rule, name), share**0.5) for name in ("width", "radius")}
    if isinstance(rule, r.ExplicitMask):
        middles = (2 * positions(new).astype(np.int64) + 1) * old // (2 * new)
        return {"bits": bits.encode(rule.allows(middles[:, None], middles, old))}
    return {}


def _painted(blocks: tuple[Block, ...], old: int, new: int) -> list[Block]:
    """The new blocks of which at least half was painted."""
    owners = np.arange(old) * new // old
    places = owners[np.array(sorted(set(blocks)), int).reshape(-1, 2)]
    found, counts = np.unique(places, axis=0, return_counts=True)
    areas = np.bincount(owners)[found].prod(axis=1)
    return [(query, key) for query, key in found[2 * counts >= areas].tolist()]


def miniature(pattern: Pattern, seq_len: int, most_blocks: int) -> Pattern:
    """Distances shrink with the length, but never to 0, and by less if a stride or chunk would fall
    below 4. A pattern that is short enough comes back as it is."""
    if pattern.seq_len <= seq_len:
        return pattern
    empty = Pattern(seq_len=seq_len, block_size=-(-seq_len // min(most_blocks, pattern.blocks)))
    rules = []
    for rule in pattern.rules:
        old, new = pattern.length_for(rule), empty.length_for(rule)
        periods = [_period(each) for each in pattern.rules if each.unit == rule.unit]
        shortest = min((each for each in periods if each > _SHORTEST_PERIOD), default=math.inf)
        factor = max(new / old, _SHORTEST_PERIOD / shortest)
        rules.append(rule.model_dump() | _changes(rule, old, new, factor))
    ends = sorted({0, *(np.cumsum(pattern.document_lengths) * seq_len // pattern.seq_len).tolist()})
    return empty.replace(
        name=pattern.name,
        causal=pattern.causal,
        rules=rules,
        documents=[end - start for start, end in itertools.pairwise(ends)]
        if pattern.documents
        else None,
        add_blocks=_painted(pattern.add_blocks, pattern.blocks, empty.blocks),
        remove_blocks=_painted(pattern.remove_blocks, pattern.blocks, empty.blocks),
    )
