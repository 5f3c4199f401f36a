"""Draws the seeded patterns and sizes on which a card is calibrated."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from bsviz.analysis.work.counts import work
from bsviz.analysis.work.effort import Effort, effort
from bsviz.bench.calibration.records import Case, forward_side, packs_heads
from bsviz.errors import PatternError
from bsviz.pattern import PRESETS, Pattern, preset
from bsviz_kernels.tile_counts import SIDES
from bsviz_kernels.tuning import Card

HEAD_SIZES, DTYPES = (64, 128), ("bfloat16", "float16")
SHAPES = tuple(itertools.product(SIDES, HEAD_SIZES))
MOST_ELEMENTS = 2**28
"""In one of q, k and v."""

# Cases for fitting, and held-out cases: for each shape, and for dense attention at each head size.
_SPARSE_COUNTS, _DENSE_COUNTS = (75, 25), (24, 10)
_SHORTEST, _LONGEST, _MOST_BLOCKS, _MOST_CUTS = 128, 262_144, 2048, 256
# These keep a call under about 10 ms on an H200, and the host's work for a case about as short.
_MOST_FLOPS, _MOST_TILES, _MOST_ROWS = 2**41, 2**18, 2**16
_OTHER_BLOCK_SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 100, 128, 192, 256, 512)


def _log_uniform(random: Generator, least: float, most: float) -> int:
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def _length(random: Generator, most: int) -> int:
    # The longer of two, because short sequences all take about the time of a launch.
    length = max(_log_uniform(random, _SHORTEST, most) for _ in range(2))
    return 1 << round(math.log2(length)) if random.random() < 0.6 else length


def _documents(random: Generator, seq_len: int, cut_count: int | None = None) -> list[int]:
    cuts = random.integers(1, seq_len, cut_count or random.integers(1, 6))
    return np.diff(np.unique([0, *cuts, seq_len])).tolist()


def _rules(random: Generator, seq_len: int, blocks: int) -> list[dict[str, Any]]:
    def up_to(most: float, least: int = 1) -> int:
        return _log_uniform(random, least, max(least, most))

    local: list[dict[str, Any]] = [
        {"type": "window", "radius": up_to(blocks / 2) - 1},
        {"type": "window", "unit": "tokens", "radius": up_to(seq_len / 2, 16)},
        {"type": "chunks", "size": up_to(blocks / 2)},
    ]
    distant: list[dict[str, Any]] = [
        {"type": "global", "positions": [0, -1][: random.integers(1, 3)]},
        {"type": "global", "unit": "tokens", "positions": [0, 1, 2, 3], "direction": "columns"},
        {"type": "columns", "stride": up_to(32, 2)},
        {"type": "diagonals", "unit": "tokens", "stride": up_to(seq_len / 2, 64)},
        {"type": "random", "per_row": up_to(blocks / 2), "seed": int(random.integers(1000))},
        {"type": "powers"},
    ]
    return [local[random.integers(len(local))], *(r for r in distant if random.random() < 0.22)]


def _pattern(random: Generator, side: int) -> Pattern:
    block_size = side if random.random() < 0.7 else int(random.choice(_OTHER_BLOCK_SIZES))
    seq_len = _length(random, min(_LONGEST, _MOST_BLOCKS * min(side, block_size)))
    if random.random() < 0.3:
        return preset(str(random.choice(list(PRESETS))), seq_len, block_size).replace(name="")
    return Pattern(
        seq_len=seq_len,
        block_size=block_size,
        causal=bool(random.random() < 0.5),
        rules=_rules(random, seq_len, -(-seq_len // block_size)),
        documents=_documents(random, seq_len) if random.random() < 0.1 else None,
    )


def _case(random: Generator, pattern: Pattern, head_size: int, held_out: bool) -> Case:
    batch = int(random.choice([1, 1, 1, 1, 2, 4, 8]))
    heads = int(random.choice([1, 2, 4, 8, 12, 16, 16, 16, 32, 32, 64]))
    key_heads = heads // math.gcd(heads, int(random.choice([1, 1, 1, 1, 4, 8])))
    dtype = DTYPES[int(random.random() < 0.2)]
    return Case(pattern.brief(), batch, heads, key_heads, head_size, dtype, held_out)


def _is_quick(case: Case, seq_len: int, pairs: int) -> bool:
    features = case.batch * case.heads * case.head_size
    return seq_len * features <= MOST_ELEMENTS and 4 * pairs * features <= _MOST_FLOPS


def _sparse(
    random: Generator, side: int, head_size: int, held_out: bool, card: Card
) -> Iterator[Case]:
    """Cases that run on this card in tiles of `side`."""
    while True:
        try:
            pattern = _pattern(random, side)
        except PatternError:
            continue
        case = _case(random, pattern, head_size, held_out)
        rows = case.batch * case.heads * pattern.seq_len // side
        if (
            rows > _MOST_ROWS
            or packs_heads(side, case.workload, card)
            or effort(pattern) == Effort.LARGE
        ):
            continue
        pairs = work(pattern).block_pairs
        is_quick = pairs <= _MOST_TILES * min(side, pattern.block_size) ** 2 and _is_quick(
            case, pattern.seq_len, pairs
        )
        if is_quick and forward_side(pattern, case.workload, card) == side:
            yield case


def _dense(random: Generator, head_size: int, held_out: bool) -> Iterator[Case]:
    while True:
        seq_len = _length(random, _LONGEST)
        documents = _documents(random, seq_len) if random.random() < 0.15 else None
        causal = bool(random.random() < 0.5)
        pattern = Pattern(seq_len=seq_len, block_size=128, causal=causal, documents=documents)
        case = _case(random, pattern, head_size, held_out)
        if case.key_heads == case.heads and _is_quick(case, seq_len, seq_len**2 // (1 + causal)):
            yield case


def _packed(random: Generator, head_size: int, held_out: bool) -> Iterator[Case]:
    while True:
        seq_len = _length(random, _LONGEST)
        cut_count = _log_uniform(random, 1, min(_MOST_CUTS, seq_len / 16))
        documents, causal = _documents(random, seq_len, cut_count), bool(random.random() < 0.5)
        pattern = Pattern(seq_len=seq_len, block_size=128, causal=causal, documents=documents)
        case = _case(random, pattern, head_size, held_out)
        if _is_quick(case, seq_len, sum(length**2 for length in documents) // (1 + causal)):
            yield case


def sparse_cases(seed: int, card: Card) -> Iterator[tuple[Case, int]]:
    """Each case with its tile side."""
    seen: list[tuple[dict[str, Any], int]] = []
    for side, head_size in SHAPES:
        for held_out, count in enumerate(_SPARSE_COUNTS):
            random = np.random.default_rng([seed, side, head_size, held_out])
            cases = _sparse(random, side, head_size, bool(held_out), card)
            # A held-out pattern must not be one that is also fitted at the same head size.
            new = (case for case in cases if (case.spec, head_size) not in seen)
            for case in itertools.islice(new, count):
                seen.append((case.spec, head_size))
                yield case, side


def dense_cases(seed: int, packed: bool = False) -> Iterator[Case]:
    """The cases for SDPA, or with `packed` those for `varlen_attn`."""
    draw = _packed if packed else _dense
    for head_size, (held_out, count) in itertools.product(HEAD_SIZES, enumerate(_DENSE_COUNTS)):
        random = np.random.default_rng([seed, int(packed), head_size, held_out])
        yield from itertools.islice(draw(random, head_size, bool(held_out)), count)
