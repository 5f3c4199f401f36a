"""Speed records as rows of text for the terminal and the docs, and as CSV."""

import csv
import io
from collections import Counter
from typing import Any

from bsviz import wording
from bsviz.bench.records import DISTURBED
from bsviz.bench.suite.cases import SWEEPS
from bsviz.bench.suite.records import (
    DENSE,
    FA4,
    FLEX,
    FUSED,
    OURS,
    Breakdown,
    Point,
    Suite,
    Sweep,
    Timed,
    best_gain_over_faster_peer,
    gain_over_faster_peer,
    gain_over_flex,
)

Rows = list[dict[str, str]]
CONTENDER_TITLES = {
    OURS: "bsviz",
    FUSED: "bsviz with deterministic=False",
    DENSE: "Dense attention",
    FLEX: "FlexAttention",
    FA4: "FlashAttention-4",
}
_NONE = "–"


def in_ms(value: float | None) -> str:
    return _NONE if value is None else wording.milliseconds(value).removesuffix(" ms")


def as_ratio(value: float | None) -> str:
    return _NONE if value is None else wording.ratio(value)


def _speedup(point: Point, over: str) -> str:
    gain = point.speedup(over)
    return "disturbed" if gain and point.disturbed else as_ratio(gain)


def _field(point: Point, contender: str, name: str) -> Any:
    return getattr(point.timings.get(contender), name, None)


def with_spread(point: Timed, contender: str) -> str:
    if contender not in point.timings:
        return "not measured"
    timing = point.timings[contender]
    return (
        f"{in_ms(timing.median_ms)} ±{(timing.high_ms - timing.low_ms) / 2 / timing.median_ms:.1%}"
    )


def _peak_mib(point: Point, contender: str) -> str:
    size = _field(point, contender, "peak_bytes")
    return _NONE if size is None else f"{size / 2**20:,.0f}"


def mean_gain(gain: float | None) -> str:
    """A mean speedup has an extra digit, as it is compared with a target."""
    return _NONE if gain is None else f"{gain:.3f}×"


def has_fa4(points: list[Point]) -> bool:
    return any(FA4 in point.timings for point in points)


def _times(points: list[Point]) -> Rows:
    columns = {
        "bsviz": OURS,
        "Flex": FLEX,
        "FA4": FA4,
        "cuDNN": "SDPA cuDNN",
        "Flash": "SDPA flash",
    }
    rows = []
    for point in points:
        row = {"Case, block/head size": point.series}
        row |= {title: with_spread(point, contender) for title, contender in columns.items()}
        row |= {
            "Over the faster peer": as_ratio(point.gain_over_faster_peer),
            "Over Flex": as_ratio(point.speedup(FLEX)),
            "Over dense": as_ratio(point.speedup(DENSE)),
        }
        if not point.workload.backward:
            row["TFLOP/s"] = f"{point.forward_tflops:.0f}" if point.forward_tflops else _NONE
        rows.append(row)
    mean = {
        "Case, block/head size": "Geometric mean",
        "Over the faster peer": mean_gain(gain_over_faster_peer(points)),
        "Over Flex": mean_gain(gain_over_flex(points)),
    }
    rows.append(dict.fromkeys(rows[0], "") | mean)
    unused = () if has_fa4(points) else ("FA4", "Over the faster peer")
    return [{title: cell for title, cell in row.items() if title not in unused} for row in rows]


def _fused(points: list[Point]) -> Rows:
    rows = [
        {
            "Case, block/head size": point.series,
            "Default": with_spread(point, OURS),
            "Fused": with_spread(point, FUSED),
            "Over the default": as_ratio(point.speedup(OURS, FUSED)),
            "Over the faster peer": as_ratio(point.best_gain_over_faster_peer),
        }
        for point in points
        if FUSED in point.timings
    ]
    mean = {
        "Case, block/head size": f"Geometric mean of all {len(points)} cases",
        "Over the faster peer": mean_gain(best_gain_over_faster_peer(points)),
    }
    return rows and [*rows, dict.fromkeys(rows[0], "") | mean]


def _small_blocks(points: list[Point]) -> Rows:
    peers = {"Flex": FLEX} | ({"FA4": FA4} if has_fa4(points) else {})
    return [
        {
            "Case, block/head size": point.series,
            "Pass": "with backward" if point.workload.backward else "forward",
            "bsviz": with_spread(point, OURS),
            **{title: with_spread(point, peer) for title, peer in peers.items()},
            "Over Flex": as_ratio(point.speedup(FLEX)),
            "Over dense": as_ratio(point.speedup(DENSE)),
        }
        for point in points
    ]


def _overheads(suite: Suite) -> Rows:
    return [
        {
            "Case, block/head size": point.series,
            "Call": in_ms(_field(point, OURS, "call_ms")),
            "Flex call": in_ms(_field(point, FLEX, "call_ms")),
            "Compile": in_ms(point.compile_ms),
            "Schedule": in_ms(point.schedule_ms),
            "Changed pattern": in_ms(suite.changed_pattern_ms[point.series]),
            "MiB": f"{_peak_mib(point, OURS)} / {_peak_mib(both, OURS)}",
            "Flex MiB": f"{_peak_mib(point, FLEX)} / {_peak_mib(both, FLEX)}",
        }
        for point, both in zip(suite.forward, suite.forward_and_backward, strict=True)
    ]


def _by_x(points: list[Point], axis: str, with_memory: bool) -> Rows:
    """A row for each series and pass, and a column for each x."""
    rows: dict[str, dict[str, str]] = {}
    for point in points:
        title = f"{point.series}, {'with backward' if point.workload.backward else 'forward'}"
        cell = in_ms(point.median(OURS)) + (f" ({_peak_mib(point, OURS)})" if with_memory else "")
        rows.setdefault(title, {axis: title})[f"{point.x:,.0f}"] = cell
    return list(rows.values())


def suite_tables(suite: Suite) -> dict[str, Rows]:
    tables = {
        "Forward, ms": _times(suite.forward),
        "Forward and backward, ms": _times(suite.forward_and_backward),
        "Forward and backward with deterministic=False, ms": _fused(suite.forward_and_backward),
        "Equal pairs in blocks of each size, ms": _by_x(suite.equal_pairs, "Block size", False),
        "Small blocks with grouped heads, ms": _small_blocks(suite.small_blocks),
        "Forward overheads in ms; peak memory forward / with backward": _overheads(suite),
        "Growth with length, ms (peak MiB)": _by_x(suite.scaling, "Tokens", True),
    }
    return {title: rows for title, rows in tables.items() if rows}


def suite_gaps(suite: Suite) -> list[str]:
    """A sentence for each reason that times are missing, with the cases that it applies to."""
    missing: dict[tuple[str, str], list[str]] = {}
    for point in suite.points:
        passes = "with backward" if point.workload.backward else "forward"
        for gap in point.not_measured.items():
            missing.setdefault(gap, []).append(f"{point.series}, {passes}")
    every_case = len(suite.beside_peers)
    return [
        f"{CONTENDER_TITLES[contender]} was not measured"
        f"{'' if len(places) == every_case else ' on ' + '; '.join(places)}: {reason}"
        for (contender, reason), places in missing.items()
    ]


def x_label(kind: str, x: float) -> str:
    return wording.percent(x) if SWEEPS[kind].axis == "Density" else f"{x:,.0f}"


def sweep_rows(sweep: Sweep) -> Rows:
    rows = []
    has_flex = any(FLEX in point.timings | point.not_measured for point in sweep.points)
    for point in sweep.points:
        row = {"Pairs": point.series} if point.series else {}
        row[SWEEPS[sweep.kind].axis] = x_label(sweep.kind, point.x)
        if "Density" not in row:
            row["Density"] = (
                wording.percent(point.allowed_pairs / point.dense_pairs)
                if point.dense_pairs
                else _NONE
            )
        for contender in (OURS, DENSE, FLEX) if has_flex else (OURS, DENSE):
            row[f"{CONTENDER_TITLES[contender]}, ms"] = with_spread(point, contender)
        row["Over dense"] = _speedup(point, DENSE)
        rows.append(row | ({"Over Flex": _speedup(point, FLEX)} if has_flex else {}))
    return rows


def gaps(points: list[Point]) -> list[str]:
    """A sentence for each time that is missing, and one if any was disturbed."""
    return ([DISTURBED] if any(point.disturbed for point in points) else []) + [
        f"{CONTENDER_TITLES[contender]} was not measured at {point.series} {point.x:,g}: {reason}"
        for point in points
        for contender, reason in point.not_measured.items()
    ]


def sweep_gaps(sweep: Sweep) -> list[str]:
    """Like `gaps`, and a sentence if FlexAttention was not tuned at each of its points."""
    tuned_together = Counter(
        (point.series, point.block_size) for point in sweep.points if FLEX in point.timings
    )
    if sweep.tunes_every_point or max(tuned_together.values(), default=0) <= 1:
        return gaps(sweep.points)
    varied = "length" if sweep.kind == "length" else "density"
    return [
        *gaps(sweep.points),
        f"In this recording FlexAttention was tuned only for the largest {varied}, so “Over Flex” "
        "can be too high in the other rows.",
    ]


def breakdown_rows(breakdown: Breakdown) -> Rows:
    point, rows, ceilings = breakdown.point, breakdown.blocks_a_row, breakdown.ceilings
    metrics: dict[str, Any] = {
        "Dense pairs": point.dense_pairs,
        "Allowed pairs": point.allowed_pairs,
        "Executed pairs": point.execution and point.execution.executed_pairs,
        **{f"{label} (ms)": value for label, value in breakdown.expected_ms().items()},
        "Blocks in the longest row": max(rows),
        "Blocks in the mean row": sum(rows) / len(rows),
        "Metadata bytes": breakdown.metadata_bytes,
        "Achieved TFLOP/s": point.forward_tflops,
        "Ceiling TFLOP/s": ceilings.tflops,
        "Achieved GB/s": breakdown.gigabytes_a_second,
        "Ceiling GB/s": ceilings.gigabytes_a_second,
    }
    if point.disturbed:
        metrics["Warning"] = DISTURBED
    return [
        {"Figure": name, "Value": f"{value:.5g}" if isinstance(value, float) else str(value)}
        for name, value in metrics.items()
    ]


def _csv(rows: list[dict[str, Any]], result: Sweep | Breakdown) -> str:
    """Each row says where it was measured, so that it cannot be mistaken for another machine's."""
    text = io.StringIO()
    origin = {"started_from": result.spec["name"], "measured_on": str(result.stamp)}
    writer = csv.DictWriter(text, [*rows[0], *origin])
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {name: wording.spreadsheet_safe(cell) for name, cell in (row | origin).items()}
        )
    return text.getvalue()


def breakdown_csv(breakdown: Breakdown) -> str:
    rows = breakdown_rows(breakdown)
    for row, count in enumerate(breakdown.blocks_a_row):
        rows.append({"Figure": f"Blocks in row {row}", "Value": str(count)})
    return _csv([*rows], breakdown)


def sweep_csv(sweep: Sweep) -> str:
    rows = [
        {
            "series": point.series,
            "x": point.x,
            **{name: getattr(point, name) for name in ("seq_len", "block_size")},
            **vars(point.workload),
            "dense_pairs": point.dense_pairs,
            "allowed_pairs": point.allowed_pairs,
            "executed_pairs": point.execution and point.execution.executed_pairs,
            "contender": contender,
            **{
                name: _field(point, contender, name)
                for name in ("name", "median_ms", "low_ms", "high_ms", "call_ms", "peak_bytes")
            },
            "not_measured": point.not_measured.get(contender),
            "disturbed": _field(point, contender, "disturbed"),
        }
        for point in sweep.points
        for contender in CONTENDER_TITLES
        if contender in point.timings | point.not_measured
    ]
    return _csv(rows, sweep)
