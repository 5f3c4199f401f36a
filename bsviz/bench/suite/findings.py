"""Finds where sparse attention wins or loses in a sweep, and says so in sentences."""

from dataclasses import dataclass

from bsviz import wording
from bsviz.bench.suite import tables
from bsviz.bench.suite.cases import ALIGNED, SCATTERED, SWEEPS
from bsviz.bench.suite.records import DENSE, OURS, Point, Sweep


@dataclass(frozen=True)
class Findings:
    kind: str
    any_timed: bool
    losses: list[Point]
    ties: list[Point]
    above_ideal: list[Point]
    """The wins that are larger than the skipped pairs explain."""
    disturbed: list[Point]
    """The points with a disturbed timing. They count as neither a win nor a loss."""
    wins_from: float | None
    """In a sweep over lengths: sparse wins at this length and at every longer one that was timed."""
    compared: tuple[Point, Point] | None
    """Aligned and scattered pairs, at the lowest density at which both were timed."""

    def __str__(self) -> str:
        if not self.any_timed:
            return "No point has both times."
        if not self.above_ideal:
            return self._wins_and_losses()
        return (
            f"{self._wins_and_losses()} At {self._places(self.above_ideal)} the speedup is above the "
            "ideal one, which counts only the skipped pairs. There the sparse kernel also takes less "
            "time for each pair than the dense kernel."
        )

    def _wins_and_losses(self) -> str:
        if self.compared:
            return _comparison(*self.compared)
        sentences = []
        if self.wins_from is not None:
            start = f"{self.wins_from:,.0f} tokens"
            sentences.append(f"From **{start}** on, sparse wins at every length that was timed.")
        if self.losses:
            sentences.append(f"**Dense attention wins** at {self._places(self.losses)}.")
        if self.ties:
            sentences.append(f"It is too close to call at {self._places(self.ties)}.")
        if self.disturbed:
            sentences.append(
                f"A busy machine disturbed the timing at {self._places(self.disturbed)}."
            )
        return " ".join(sentences) or "Sparse wins at every point that was timed."

    def _places(self, points: list[Point]) -> str:
        labels = wording.listed(
            tables.x_label(self.kind, point.x) + (f" ({point.series})" if point.series else "")
            for point in points
        )
        axis = SWEEPS[self.kind].axis.lower()
        return f"{labels} tokens" if self.kind == "length" else f"{axis} {labels}"


def _comparison(aligned: Point, scattered: Point) -> str:
    assert scattered.execution
    executed = wording.percent(scattered.execution.executed_pairs / scattered.dense_pairs)
    density, other = (wording.percent(point.x) for point in (aligned, scattered))
    gains = [wording.ratio(point.speedup(DENSE) or 0) for point in (aligned, scattered)]
    return (
        f"At a density of {density}, whole blocks run at **{gains[0]}** the speed of dense "
        f"attention and scattered pairs{'' if other == density else f' ({other})'} at "
        f"**{gains[1]}**. For the scattered pairs, the kernel executes {executed} of the dense pairs."
    )


def findings(sweep: Sweep) -> Findings:
    timed = [point for point in sweep.timed if not point.disturbed]
    # The two series list the same densities in the same order, lowest first.
    series = (
        [each for each in sweep.points if each.series == name] for name in (ALIGNED, SCATTERED)
    )
    both_timed = (
        (aligned, scattered)
        for aligned, scattered in zip(*series, strict=False)
        if aligned in timed and scattered in timed
    )
    return Findings(
        sweep.kind,
        any_timed=bool(sweep.timed),
        losses=[point for point in timed if point.beats(DENSE, OURS)],
        ties=[point for point in timed if point.timings[OURS].ties(point.timings[DENSE])],
        above_ideal=[point for point in timed if point.is_above_ideal],
        disturbed=[point for point in sweep.timed if point.disturbed],
        wins_from=sweep.wins_from() if sweep.kind == "length" else None,
        compared=next(both_timed, None),
    )
