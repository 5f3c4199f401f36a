"""`bsviz bench --suite`, `--loops` and `--sweep`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from bsviz.bench.records import MISMATCH, Workload
from bsviz.bench.suite import recording, tables
from bsviz.bench.suite.cases import BREAKDOWN, SWEEPS
from bsviz.bench.suite.loops import tables as loop_tables
from bsviz.bench.suite.records import (
    FUSED,
    OURS,
    Point,
    Recording,
    Timed,
    best_gain_over_faster_peer,
    gain_over_faster_peer,
    gain_over_flex,
)
from bsviz.cli import output
from bsviz.pattern import Pattern


def _print(title: str, rows: tables.Rows) -> None:
    print(f"\n{title}")
    output.print_table(rows)


def run(arguments: Namespace, pattern: Pattern, workload: Workload) -> bool:
    """Runs and prints the experiments. Gives True if every kernel result matched the reference."""
    from bsviz.bench.suite import experiments
    from bsviz.bench.suite.loops.measuring import run_loops

    path: Path | None = arguments.record
    kept = recording.read(path) if path and path.exists() else Recording()

    def save() -> None:
        if path:
            recording.write(path, kept)

    new, points = Recording(), list[Point]()
    with_flex = arguments.flex is not False
    # Saving before each part finds an unwritable path at once, and Ctrl-C then loses only one part.
    if arguments.suite:
        save()
        kept.suite = new.suite = experiments.run_suite(workload, with_flex, output.report)
    if arguments.loops:
        save()
        kept.loops = new.loops = run_loops(with_flex, output.report)
    for kind in arguments.sweep:
        save()
        if kind == BREAKDOWN:
            kept.breakdown = new.breakdown = experiments.run_breakdown(
                pattern, workload, output.report
            )
        else:
            sweep = experiments.run_sweep(
                pattern, kind, workload, bool(arguments.flex), output.report
            )
            kept.sweeps[kind] = new.sweeps[kind] = sweep
            points += sweep.points
    save()
    if arguments.json:
        _print_json(new)
    else:
        _print_text(new, points)
    checked: list[Timed] = [*points]
    checked += [point for part in (new.suite, new.loops) if part for point in part.points]
    return all(p.not_measured.get(ours) != MISMATCH for p in checked for ours in (OURS, FUSED))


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
