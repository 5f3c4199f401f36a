"""How long a pattern past the limits takes to be refused: python benchmarks/refusal_speed.py [COUNT]

Draws seeded patterns of 4,096 to 8,192 blocks a side, with up to 64 rules of any type that has a
formula, and lays out each. Those within the limits are timed too.
"""

import itertools
import random
import sys
import time
from typing import Any

import numpy as np

import bsviz
from bsviz.pattern.pattern import fresh_layout


def random_rule(rng: random.Random, kinds: list[str], seq_len: int, blocks: int) -> dict[str, Any]:
    kind = rng.choice(kinds)
    unit = {"random": "blocks", "scatter": "tokens"}.get(kind) or rng.choice(
        ["tokens", "tokens", "blocks"]
    )
    length = seq_len if unit == "tokens" else blocks

    def size(most: float = length) -> int:
        return int(most ** rng.random()) + 1

    fields = {
        "window": {"radius": size(), "dilation": rng.choice([1, size(length**0.5)])},
        "columns": {"stride": size(), "offset": size(), "width": size(8)},
        "diagonals": {"stride": size()},
        "global": {"positions": [rng.randrange(length) for _ in range(size(2000))]},
        "chunks": {"size": size(), "shift": size()},
        "prefix": {"size": size()},
        "neighborhood": {"width": size(), "radius": size(length**0.5)},
        "random": {"per_row": size(8), "seed": size()},
        "scatter": {"density": 0.01, "seed": size()},
    }
    return {"type": kind, "unit": unit, **fields.get(kind, {})}


def random_pattern(seed: int) -> bsviz.Pattern:
    rng = random.Random(seed)
    blocks, block_size = rng.choice([4096, 5790, 8192]), rng.choice([4, 16, 64, 100, 128, 128, 512])
    seq_len = blocks * block_size - rng.choice([0, 3])
    kinds = [
        *("window", "columns", "diagonals", "global", "chunks", "powers", "butterfly", "prefix"),
        *("neighborhood", "random", "scatter"),
    ]
    kinds = rng.sample(kinds, rng.choice([1, 2, 4, len(kinds)]))
    rules = [random_rule(rng, kinds, seq_len, blocks) for _ in range(rng.choice([1, 2, 4, 16, 64]))]
    cuts = sorted({0, seq_len, *rng.sample(range(seq_len), rng.choice([0, 0, 0, 3, 2000]))})
    return bsviz.Pattern(
        seq_len=seq_len,
        block_size=block_size,
        causal=rng.random() < 0.5,
        rules=rules,
        documents=[end - start for start, end in itertools.pairwise(cuts)] if cuts[2:] else None,
    )


if __name__ == "__main__":
    times: dict[str, list[tuple[float, int]]] = {"Refused": [], "Laid out": []}
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 300):
        pattern, outcome, start = random_pattern(seed), "Laid out", time.perf_counter()
        try:
            fresh_layout(pattern)
        except bsviz.PatternError:
            outcome = "Refused"
        times[outcome].append((time.perf_counter() - start, seed))
    for outcome, found in times.items():
        median, high = np.percentile([seconds for seconds, _ in found], [50, 95])
        print(
            f"{outcome}: {len(found)} patterns, median {median:.2f} s, 95th percentile {high:.2f}, "
            "most {:.2f} (seed {})".format(*max(found))
        )
