"""`bsviz bench --suite`, `--loops` and `--sweep`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from bsviz.bench.records import CUT_SHORT, MISMATCH, Workload
from bsviz.bench.suite import recording, tables
from bsviz.bench.suite.cases import BREAKDOWN, SWEEPS
from bsviz.bench.suite.loops import tables as loop_tables
from bsviz.bench.suite.records import (
    FUSED,
    OURS,
    Loops,
    Point,
    Recording,
    Suite,
    Sweep,
    Timed,
    best_gain_over_faster_peer,
    gain_over_faster_peer,
    gain_over_flex,
)
from bsviz.cli import output
from bsviz.errors import PatternError
from bsviz.pattern import Pattern

Part = TypeVar("Part", Suite, Loops, Sweep)


def _print(title: str, rows: tables.Rows) -> None:
    print(f"\n{title}")
    output.print_table(rows)


def _cut_short_count(part: Suite | Loops | Sweep) -> int:
    return sum(cause == CUT_SHORT for point in part.points for cause in point.not_measured.values())


def run(arguments: Namespace, pattern: Pattern, workload: Workload) -> bool:
    """Runs and prints the experiments. Gives True if every kernel result matched the reference."""
    from bsviz.bench.suite import experiments
    from bsviz.bench.suite.loops.measuring import run_loops

    path: Path | None = arguments.record
    kept = recording.read(path) if path and path.exists() else Recording()

    def save() -> None:
        if path:
            recording.write(path, kept)

    def to_record(flag: str, earlier: Part | None, found: Part) -> Part:
        """A run whose workers stopped must not replace a more complete one."""
        if earlier and _cut_short_count(found) > _cut_short_count(earlier):
            unrecorded.append(flag)
            return earlier
        return found

    new, points, unrecorded = Recording(), list[Point](), list[str]()
    with_flex = arguments.flex is not False
    # Saving before each part finds an unwritable path at once, and Ctrl-C then loses only one part.
    if arguments.suite:
        save()
        new.suite = experiments.run_suite(workload, with_flex, output.report)
        kept.suite = to_record("--suite", kept.suite, new.suite)
    if arguments.loops:
        save()
        new.loops = run_loops(with_flex, output.report)
        kept.loops = to_record("--loops", kept.loops, new.loops)
    for kind in arguments.sweep:
        save()
        if kind == BREAKDOWN:
            kept.breakdown = new.breakdown = experiments.run_breakdown(
                pattern, workload, output.report
            )
        else:
            sweep = new.sweeps[kind] = experiments.run_sweep(
                pattern, kind, workload, bool(arguments.flex), output.report
            )
            kept.sweeps[kind] = to_record(f"--sweep {kind}", kept.sweeps.get(kind), sweep)
            points += sweep.points
    save()
    if arguments.json:
        _print_json(new)
    else:
        _print_text(new, points)
    checked: list[Timed] = [*points]
    checked += [point for part in (new.suite, new.loops) if part for point in part.points]
    matches = all(p.not_measured.get(ours) != MISMATCH for p in checked for ours in (OURS, FUSED))
    if unrecorded and path:
        message = (
            f"{path} keeps its earlier results for {', '.join(unrecorded)}, because more measurements "
            "were cut short in this run. Run it again, or record it in a new file."
        )
        if matches:
            raise PatternError(message)
        output.warn(message)
    return matches


def _print_json(found: Recording) -> None:
    fields = asdict(found)
    if suite := found.suite:
        for passes in ("forward", "forward_and_backward"):
            points = getattr(suite, passes)
            fields["suite"][f"{passes}_gain_over_flex"] = gain_over_flex(points)
            fields["suite"][f"{passes}_gain_over_faster_peer"] = gain_over_faster_peer(points)
        best = best_gain_over_faster_peer(suite.forward_and_backward)
        fields["suite"]["forward_and_backward_best_gain_over_faster_peer"] = best
    if loops := found.loops:
        for listed, point in zip(fields["loops"]["points"], loops.points, strict=True):
            listed["bandwidth_share"] = loops.bandwidth_share(point)
    output.print_json(fields)


def _print_text(found: Recording, points: list[Point]) -> None:
    if found.suite:
        print(found.suite.stamp)
        for title, rows in tables.suite_tables(found.suite).items():
            _print(title, rows)
        for gap in tables.suite_gaps(found.suite):
            print(gap)
    if found.loops:
        print(found.loops.stamp)
        for title, rows in loop_tables.loop_tables(found.loops).items():
            _print(title, rows)
        for gap in loop_tables.gaps(found.loops):
            print(gap)
    if found.breakdown:
        _print(
            f"Where the speedup went: {found.breakdown.stamp}",
            tables.breakdown_rows(found.breakdown),
        )
    for kind, sweep in found.sweeps.items():
        _print(f"{SWEEPS[kind].title}: {sweep.stamp}", tables.sweep_rows(sweep))
    for gap in tables.gaps(points):
        print(gap)
