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
    FUSED,
    Ceilings,
    Loops,
    Point,
    Stamp,
    Suite,
    best_gain_over_faster_peer,
    gain_over_faster_peer,
)

PAGES = [Path(__file__).with_name("performance.md"), Path(__file__).parents[1] / "README.md"]


def markdown(title: str, rows: tables.Rows) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def span(gains: list[float | None]) -> str:
    known = [gain for gain in gains if gain]
    return f"{wording.ratio(min(known))} to {wording.ratio(max(known))}"


def losses(gains: dict[str, float | None], passes: str) -> list[str]:
    lost = [f"{case} ({wording.ratio(gain)})" for case, gain in gains.items() if gain and gain < 1]
    return [f"{passes}, bsviz is **slower** than that on {'; '.join(lost)}"] if lost else []


def fused_results(points: list[Point]) -> list[str]:
    if not any(FUSED in point.timings for point in points):
        return []
    mean = tables.mean_gain(best_gain_over_faster_peer(points))
    return [
        f"with backward and `deterministic=False`, **{mean}**",
        *losses({each.series: each.best_gain_over_faster_peer for each in points}, "even then"),
    ]


def headline(suite: Suite) -> str:
    cases, with_backward = suite.forward, suite.forward_and_backward
    forward, both = (
        tables.mean_gain(gain_over_faster_peer(each)) for each in (cases, with_backward)
    )
    peer = "tuned FlexAttention"
    if tables.has_fa4(cases):
        ran = sum(FA4 in point.timings for point in cases)
        peer = f"the faster of {peer} and FlashAttention-4 (which ran {ran} of the {len(cases)})"
    # A case's title is its pattern's name, a comma, and its block and head size.
    patterns = {point.series.rpartition(", ")[0] for point in cases}
    lengths = " or ".join(f"{length:,}" for length in sorted({point.seq_len for point in cases}))
    results = [
        f"over {peer}, **{forward}** forward (geometric mean; "
        f"{span([point.gain_over_faster_peer for point in cases])}) and **{both}** with backward",
        *losses({each.series: each.gain_over_faster_peer for each in cases}, "forward"),
        *losses(
            {each.series: each.gain_over_faster_peer for each in with_backward}, "with backward"
        ),
        *fused_results(with_backward),
        f"over the fastest dense attention, {span([point.speedup(DENSE) for point in cases])} forward",
    ]
    listed = ";\n".join(f"- {result}" for result in results)
    return (
        f"Speedups by device time on an {suite.stamp.device}, for {len(patterns)} patterns in "
        f"{len(cases)} configurations, at {lengths} tokens in bfloat16:\n\n{listed}."
    )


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
        f"{SWEEPS[kind].what_varies} {sweep.stamp}."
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
