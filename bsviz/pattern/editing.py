"""Edits that must respect blocks which were added or removed by hand."""

import itertools
from collections.abc import Iterable, Sequence

from bsviz.errors import PatternError
from bsviz.pattern.layout import State, dense_blocks
from bsviz.pattern.limits import MAX_PAINTED_BLOCKS
from bsviz.pattern.pattern import Pattern, layout_of
from bsviz.pattern.presets import preset, scaling_preset
from bsviz.pattern.rule import Block, Rule


def unpainted(pattern: Pattern) -> Pattern:
    return pattern.replace(add_blocks=(), remove_blocks=())


def paint(pattern: Pattern, blocks: Iterable[Block], on: bool) -> Pattern:
    """Turns blocks on or off with the fewest listed blocks, so that painting back leaves no trace."""
    by_rules, possible = layout_of(unpainted(pattern)).states, dense_blocks(pattern)
    stroke = {
        block for block in pattern.replace(add_blocks=tuple(blocks)).add_blocks if possible[block]
    }
    ruled = {block for block in stroke if by_rules[block] != State.EMPTY}
    added, removed = set(pattern.add_blocks), set(pattern.remove_blocks)
    if on:
        added, removed = added | (stroke - ruled), removed - stroke
    else:
        added, removed = added - stroke, removed | ruled
    return pattern.replace(add_blocks=sorted(added), remove_blocks=sorted(removed))


def at_length(pattern: Pattern, length: int, crop: bool = False) -> Pattern:
    """The same rules at another length, with the documents repeated or cut off to fill it. Painted
    blocks past the end are dropped with `crop`, and refused without."""
    documents, left = [], length
    for size in itertools.cycle(pattern.documents or ()):
        if left == 0:
            break
        documents.append(min(size, left))
        left -= documents[-1]
    painted = {
        name: [at for at in getattr(pattern, name) if max(at) * pattern.block_size < length]
        for name in ("add_blocks", "remove_blocks")
        if crop
    }
    return pattern.replace(seq_len=length, documents=documents or None, **painted)


def resize(
    pattern: Pattern, seq_len: int, block_size: int, new_rules: Sequence[Rule] | None = None
) -> tuple[Pattern, str | None]:
    """Painted blocks stay on their tokens, and a preset is scaled. The text says what happened to
    painted blocks that could not be kept as they were."""
    rules: Sequence[Rule]
    if name := scaling_preset(pattern):
        scaled = preset(name, seq_len, block_size)
        rules, documents = scaled.rules, scaled.documents
    elif pattern.documents and seq_len != pattern.seq_len:
        raise PatternError("The documents fix the length; clear them first.")
    else:
        rules, documents = new_rules or pattern.rules, pattern.documents
    bare = unpainted(pattern).replace(
        seq_len=seq_len, block_size=block_size, rules=rules, documents=documents
    )
    old, painted = pattern.block_size, {*pattern.add_blocks, *pattern.remove_blocks}
    if len(painted) * (-(-old // block_size)) ** 2 > MAX_PAINTED_BLOCKS:
        raise PatternError(
            f"The painted blocks would split into more than {MAX_PAINTED_BLOCKS:,}; clear some first."
        )

    def overlapped(index: int) -> range:
        start, end = index * old, min((index + 1) * old, pattern.seq_len, seq_len)
        return range(start // block_size, -(-end // block_size)) if start < end else range(0)

    def moved(blocks: Iterable[Block]) -> set[Block]:
        return {new for q, k in blocks for new in itertools.product(overlapped(q), overlapped(k))}

    added = moved(set(pattern.add_blocks) - set(pattern.remove_blocks))
    removed = moved(pattern.remove_blocks)
    disputed = added & removed
    removed -= disputed
    notes = []
    if lost := sum(max(block) * old >= seq_len for block in painted):
        notes.append(f"{lost:,} of the painted blocks lay past the new end and were dropped.")
    if (added or removed) and old % block_size:
        notes.append("Painted blocks now cover every new block that they overlap.")
    if disputed:
        notes.append(
            f"In {len(disputed):,} of them an added and a removed block met; those are on."
        )
    resized = bare.replace(add_blocks=sorted(added), remove_blocks=sorted(removed))
    return resized, " ".join(notes) or None
