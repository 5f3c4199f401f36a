"""Rewrites the measured results in the README and the docs from the shipped recording."""

import re
from pathlib import Path

from bsviz import wording
from bsviz.bench.suite import recording, tables
from bsviz.bench.suite.cases import SWEEPS
from bsviz.bench.suite.loops import tables as loop_tables
from bsviz.bench.suite.records import (
    DENSE,
    FA4,
    FLEX,
    FUSED,
    OURS,
    Ceilings,
    Loops,
    Point,
    Stamp,
    Suite,
    best_gain_over_faster_peer,
    gain_over_faster_peer,
    gain_over_flex,
)

PAGES = [Path(__file__).with_name("performance.md"), Path(__file__).parents[1] / "README.md"]


def table(rows: tables.Rows) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(title: str, rows: tables.Rows) -> str:
    return f"### {title}\n\n{table(rows)}"


def span(gains: list[float | None]) -> str:
    known = [gain for gain in gains if gain]
    return f"{wording.ratio(min(known))} to {wording.ratio(max(known))}"


def is_clear_win(point: Point, with_fused: bool) -> bool:
    """Whether one of bsviz's passes beats every peer by more than the spread of their times."""
    ours = [OURS, FUSED] if with_fused and FUSED in point.timings else [OURS]
    peers = [name for name in (FLEX, FA4) if name in point.timings]
    return any(all(point.beats(own, peer) for peer in peers) for own in ours)


def headline_row(title: str, points: list[Point], with_fused: bool = False) -> dict[str, str]:
    gains = [
        each.best_gain_over_faster_peer if with_fused else each.gain_over_faster_peer
        for each in points
    ]
    mean = (best_gain_over_faster_peer if with_fused else gain_over_faster_peer)(points)
    losses_and_ties = [
        f"{point.series}: {wording.ratio(gain) if gain < 1 else 'equal within the noise'}"
        for point, gain in zip(points, gains, strict=True)
        if gain and not is_clear_win(point, with_fused)
    ]
    return {
        "Pass": title,
        "Geometric mean": f"**{tables.mean_gain(mean)}**",
        "Range": span(gains),
        "Where bsviz is not faster (case, block/head size)": "<br>".join(losses_and_ties)
        or "Nowhere",
    }


def headline(suite: Suite) -> str:
    cases, both = suite.forward, suite.forward_and_backward
    rows = [headline_row("Forward", cases), headline_row("With backward", both)]
    if any(FUSED in point.timings for point in both):
        title = "With backward, the faster of the default and `deterministic=False`"
        rows.append(headline_row(title, both, with_fused=True))
    peer, others = "tuned FlexAttention", []
    if tables.has_fa4(cases):
        ran = sum(FA4 in point.timings for point in cases)
        peer = f"the faster of {peer} and FlashAttention-4 (which ran {ran} of the {len(cases)})"
        forward, backward = (tables.mean_gain(gain_over_flex(each)) for each in (cases, both))
        others.append(
            f"Over FlexAttention alone, the means are {forward} forward and {backward} with backward."
        )
    others.append(
        "Over the fastest dense attention, the forward pass is "
        f"{span([point.speedup(DENSE) for point in cases])} as fast."
    )
    # A case's title is its pattern's name, a comma, and its block and head size.
    patterns = {point.series.rpartition(", ")[0] for point in cases}
    lengths = " or ".join(f"{length:,}" for length in sorted({point.seq_len for point in cases}))
    setting = (
        f"The table gives speedups by device time on an {suite.stamp.device} with triton "
        f"{suite.stamp.versions['triton']}, for {len(patterns)} patterns in {len(cases)} cases, "
        f"at {lengths} tokens in bfloat16. Each case is compared with {peer}."
    )
    return "\n\n".join([setting, table(rows), " ".join(others)])


def section(
    stamp: Stamp, ceilings: Ceilings, titled: dict[str, tables.Rows], gaps: list[str]
) -> str:
    card = (
        f"{stamp}. Its ceilings were {ceilings.tflops:,.0f} TFLOP/s and "
        f"{ceilings.gigabytes_a_second:,.0f} GB/s."
    )
    return "\n\n".join([card, *(markdown(*table) for table in titled.items()), *gaps])


def loops_section(loops: Loops | None) -> str:
    if loops is None:
        return "The recording has no results for this command."
    titled = loop_tables.loop_tables(loops)
    return section(loops.stamp, loops.ceilings, titled, loop_tables.gaps(loops))


def sections() -> dict[str, str]:
    shipped = recording.shipped()
    suite = shipped.suite
    sweeps = [
        f"{markdown(SWEEPS[kind].title, tables.sweep_rows(sweep))}\n\n"
        + " ".join([SWEEPS[kind].what_varies, f"{sweep.stamp}.", *tables.sweep_gaps(sweep)])
        for kind, sweep in shipped.sweeps.items()
    ]
    return {
        "headline": headline(suite),
        "suite": section(
            suite.stamp, suite.ceilings, tables.suite_tables(suite), tables.suite_gaps(suite)
        ),
        "loops": loops_section(shipped.loops),
        "sweeps": "\n\n".join(sweeps),
    }


def updated(text: str) -> str:
    fresh = sections()
    between_marks = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)
    return between_marks.sub(lambda found: f"{found[1]}{fresh[found[2]]}\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
