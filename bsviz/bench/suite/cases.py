"""The patterns that the suite and the sweeps measure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bsviz.analysis.work.counts import work
from bsviz.bench.records import Workload
from bsviz.errors import PatternError
from bsviz.pattern import Pattern, preset
from bsviz.pattern.editing import at_length
from bsviz.pattern.rules import Dense, Global, Random, Scatter, Window

SUITE_TOKENS = 16_384
SCALING_LENGTHS = tuple(SUITE_TOKENS << doublings for doublings in range(5))
LENGTHS = tuple(256 << doublings for doublings in range(9))
BLOCK_FRACTIONS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
BLOCK_SIZES = (16, 32, 64, 128)
SCATTER_FRACTIONS = (0.02, 0.05, 0.1, 0.25, 0.5)
# Every scattered pair is drawn and stored, which takes seconds at this length.
LONGEST_SCATTER = 8192
ALIGNED, SCATTERED = "block-aligned", "scattered"


@dataclass(frozen=True)
class Case:
    series: str
    x: float
    workload: Workload
    pattern: Pattern | str
    """The pattern, or the reason that it could not be built."""


def _random_blocks(like: Pattern, fraction: float, **changes: Any) -> Pattern:
    """The block diagonal plus random blocks: about `fraction` of the blocks of dense attention.

    The length, block size and causality are those of `like`, unless `changes` replaces them.
    """
    size = {"seq_len": like.seq_len, "block_size": like.block_size, "causal": like.causal}
    empty = Pattern(**size | changes)
    # In a causal pattern the first rows have too few blocks, so the later rows need more.
    per_row = empty.blocks * (1 - (1 - fraction) ** 0.5 if like.causal else fraction)
    return empty.replace(rules=[Window(radius=0), Random(per_row=max(0, round(per_row) - 1))])


def _case(name: str, pattern: Pattern, workload: Workload, head_size: int) -> Case:
    title = f"{name}, {pattern.block_size}/{head_size}"
    return Case(title, pattern.seq_len, replace(workload, head_size=head_size), pattern)


def _model_cases(workload: Workload, seq_len: int) -> list[Case]:
    """The attention layers of real models, with their own numbers of heads."""

    def windowed(model: str, keys: int, heads: int, key_heads: int, head_size: int) -> Case:
        rules = [Window(unit="tokens", radius=keys - 1)]
        pattern = Pattern(seq_len=seq_len, block_size=min(128, keys // 2), causal=True, rules=rules)
        name = f"{model} (window of {keys:,}; {heads} heads on {key_heads})"
        return _case(name, pattern, replace(workload, heads=heads, key_heads=key_heads), head_size)

    dense = Pattern(seq_len=seq_len // 2, block_size=128, causal=True, rules=[Dense()])
    return [
        windowed("gpt-oss", 128, 64, 8, 64),
        windowed("Mistral", 4096, 32, 8, 128),
        windowed("Gemma", 1024, 16, 8, 256),
        _case(
            f"Dense causal ({dense.seq_len:,} tokens; 32 heads)",
            dense,
            replace(workload, heads=32, key_heads=None),
            64,
        ),
    ]


def small_block_cases(workload: Workload, seq_len: int = SUITE_TOKENS) -> list[Case]:
    """Small blocks with grouped heads. They are reported apart from the suite's mean."""
    grouped = replace(workload, heads=32, key_heads=8)
    patterns = [_random_blocks(Pattern(seq_len=seq_len, block_size=size), 0.1) for size in (16, 32)]
    return [_case("Random 10% (32 heads on 8)", pattern, grouped, 128) for pattern in patterns]


def suite_cases(workload: Workload, seq_len: int = SUITE_TOKENS) -> list[Case]:
    def case(name: str, pattern: Pattern, head_size: int) -> Case:
        return _case(name, pattern, workload, head_size)

    def named(key: str, size: int) -> Case:
        pattern = preset(key, seq_len, size)
        return case(pattern.name, pattern, size)

    def random(block_size: int, head_size: int) -> Case:
        pattern = _random_blocks(Pattern(seq_len=seq_len, block_size=block_size), 0.1)
        return case("Random 10%", pattern, head_size)

    sinks = Global(unit="tokens", positions=(0, 1, 2, 3), direction="columns")
    rules = [Window(unit="tokens", radius=1023), sinks]
    streaming = Pattern(seq_len=seq_len, block_size=128, causal=True, rules=rules)
    return [
        *(named(key, size) for key in ("window-stripes-globals", "bigbird") for size in (128, 64)),
        case("Window of 1,024 + 4 sinks", streaming, 128),
        random(128, 128),
        random(32, 64),
        named("tridiagonal", 64),
        *_model_cases(workload, seq_len),
    ]


def equal_pair_cases(workload: Workload, seq_len: int = SUITE_TOKENS) -> list[Case]:
    """A narrow and a wide window of tokens, each in blocks of every size."""
    return [
        Case(
            case.series.rpartition(", ")[0],
            size,
            replace(case.workload, backward=backward),
            case.pattern.replace(block_size=size),
        )
        for case in _model_cases(workload, seq_len)[:2]
        if isinstance(case.pattern, Pattern)
        for backward in (False, True)
        for size in BLOCK_SIZES
    ]


def scaling_cases(workload: Workload) -> list[Case]:
    return [
        Case(
            f"BigBird, {size}/{size}",
            length,
            replace(workload, head_size=size, backward=backward),
            preset("bigbird", length, size),
        )
        for size in (128, 64)
        for backward in (False, True)
        for length in SCALING_LENGTHS
    ]


def _attempt(series: str, x: float, workload: Workload, make: Callable[[float], Pattern]) -> Case:
    try:
        return Case(series, x, workload, make(x))
    except PatternError as error:
        return Case(series, x, workload, str(error))


def _lengths(pattern: Pattern, workload: Workload) -> list[Case]:
    return [
        _attempt("", length, workload, lambda n: at_length(pattern, int(n))) for length in LENGTHS
    ]


def _by_density(series: str, patterns: list[Pattern], workload: Workload) -> list[Case]:
    return [Case(series, work(each).density, workload, each) for each in dict.fromkeys(patterns)]


def _densities(pattern: Pattern, workload: Workload) -> list[Case]:
    return _by_density("", [_random_blocks(pattern, share) for share in BLOCK_FRACTIONS], workload)


def _block_sizes(pattern: Pattern, workload: Workload) -> list[Case]:
    share = work(pattern).density
    return [
        _attempt("", size, workload, lambda size: _random_blocks(pattern, share, block_size=size))
        for size in BLOCK_SIZES
    ]


def _scatter(pattern: Pattern, workload: Workload) -> list[Case]:
    length = min(pattern.seq_len, LONGEST_SCATTER)
    aligned = [_random_blocks(pattern, share, seq_len=length) for share in SCATTER_FRACTIONS]
    scattered = [each.replace(rules=[Scatter(density=work(each).density)]) for each in aligned]
    return _by_density(ALIGNED, aligned, workload) + _by_density(SCATTERED, scattered, workload)


@dataclass(frozen=True)
class SweepKind:
    title: str
    axis: str
    what_varies: str
    cases: Callable[[Pattern, Workload], list[Case]]


SWEEPS = {
    "length": SweepKind("Length", "Tokens", "The pattern's own rules, at other lengths.", _lengths),
    "density": SweepKind(
        "Density",
        "Density",
        "Random blocks are added to the diagonal to reach each density. "
        "The length, block size and causality are the pattern's.",
        _densities,
    ),
    "block-size": SweepKind(
        "Block size",
        "Block size",
        "Each point has the diagonal blocks and random blocks of one size, "
        "as near the pattern's density as whole blocks allow. Small blocks cost less if they lie "
        "side by side, as in a wide window, because the kernel can then join them into larger tiles.",
        _block_sizes,
    ),
    "scatter": SweepKind(
        "Scattered or aligned",
        "Density",
        "The same share of pairs, once in random whole blocks and once scattered one by one, at "
        f"the pattern's block size and its length (up to {LONGEST_SCATTER:,} tokens).",
        _scatter,
    ),
}
BREAKDOWN = "breakdown"
EXPERIMENT_TITLES = {BREAKDOWN: "Where the speedup went"} | {
    name: kind.title for name, kind in SWEEPS.items()
}
