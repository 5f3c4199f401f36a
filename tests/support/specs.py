"""Hypothesis strategies for specs, and short ways to write one."""

from functools import cache

import numpy as np
from hypothesis import strategies as st

from bsviz import Pattern, Stack
from bsviz.pattern import bits


def make(seq_len, block_size, *rules, **fields):
    return Pattern(seq_len=seq_len, block_size=block_size, rules=rules, **fields)


def window(radius, unit="blocks", **fields):
    return {"type": "window", "radius": radius, "unit": unit, **fields}


def drawn(mask):
    return " ".join("".join("#" if on else "." for on in row) for row in mask)


# Building the strategies for every draw would take longer than most tests' own checks.
@cache
def rule_fields(unit, length):
    """For each rule type that can have this unit, a strategy for each of its fields."""
    count, size = st.integers(0, length), st.integers(1, length + 1)
    small, offset = st.integers(1, 5), st.integers(-length - 2, length + 2)
    fields = {
        "window": {"radius": count | small, "dilation": small | size},
        "columns": {"stride": size, "offset": offset, "width": small | size},
        "diagonals": {"stride": size},
        "global": {
            "positions": st.lists(offset, max_size=6),
            "direction": st.sampled_from(["both", "rows", "columns"]),
        },
        "chunks": {"size": size, "shift": offset},
        "powers": {},
        "butterfly": {},
        "prefix": {"size": count},
        "neighborhood": {"width": size | small, "radius": small | count},
        "mask": {
            "bits": st.integers(0, 99).map(
                lambda seed: bits.encode(np.random.default_rng(seed).random((length, length)) < 0.2)
            )
        },
        "dense": {},
    }
    if unit == "blocks":
        fields["random"] = {"per_row": st.integers(0, 3), "seed": st.integers(0, 2**40)}
    else:
        fields["scatter"] = {"density": st.sampled_from([0, 0.02, 0.5, 1]), "seed": small}
    return fields


@st.composite
def rules(draw, seq_len, blocks, units):
    unit = draw(st.sampled_from(units))
    fields = rule_fields(unit, blocks if unit == "blocks" else seq_len)
    rule_type = draw(st.sampled_from(list(fields)))
    return {"type": rule_type, "unit": unit, **draw(st.fixed_dictionaries(fields[rule_type]))}


@st.composite
def patterns(
    draw, longest=90, sizes=(1, 3, 4, 8, 16, 24), units=("blocks", "tokens"), seq_len=None
):
    seq_len = seq_len or draw(st.integers(longest // 3, longest) | st.integers(1, longest))
    block_size = draw(st.sampled_from(sizes))
    blocks = -(-seq_len // block_size)
    listed = st.lists(st.tuples(*[st.integers(0, blocks - 1)] * 2), max_size=4)
    step = draw(st.sampled_from([1, block_size]))
    cuts = {cut // step * step for cut in draw(st.lists(st.integers(0, seq_len), max_size=3))}
    has_documents = draw(st.integers(0, 2)) == 2
    return Pattern(
        seq_len=seq_len,
        block_size=block_size,
        causal=draw(st.booleans()),
        rules=draw(st.lists(rules(seq_len, blocks, units), min_size=1, max_size=3)),
        add_blocks=draw(listed),
        remove_blocks=draw(listed),
        documents=np.diff(sorted(cuts | {0, seq_len})).tolist() if has_documents else None,
        per_document=has_documents and draw(st.booleans()),
    )


@st.composite
def stacks(draw, longest=40):
    """Often of whole blocks and one causality, since those take the block graph."""
    seq_len, units = (
        draw(st.integers(1, longest)),
        draw(st.sampled_from([("blocks",), ("blocks", "tokens")])),
    )
    pool = draw(
        st.lists(patterns(sizes=(4, 8), units=units, seq_len=seq_len), min_size=1, max_size=3)
    )
    if draw(st.integers(0, 3)):
        pool = [p.replace(causal=pool[0].causal, documents=pool[0].documents) for p in pool]
    heads = st.lists(st.sampled_from(pool), min_size=1, max_size=2)
    return Stack(draw(st.lists(heads, min_size=1, max_size=4)))
