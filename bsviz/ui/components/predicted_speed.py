"""The Speed page's breakdown and sweeps, predicted for the user's own pattern."""

from functools import partial

import streamlit as st

from bsviz import wording
from bsviz.bench.records import Machine, Workload
from bsviz.bench.suite.cases import BREAKDOWN, SWEEPS
from bsviz.bench.suite.records import OURS, Breakdown, Sweep
from bsviz.bench.suite.tables import x_label
from bsviz.bench.summaries import pattern_size
from bsviz.charts import prediction as charts
from bsviz.pattern import Pattern
from bsviz.prediction import summaries, sweeps
from bsviz.prediction.records import NoPrediction, Prediction
from bsviz.ui import widgets
from bsviz.ui.components import downloads, prediction
from bsviz.ui.state import page_jobs


def _breakdown(pattern: Pattern, workload: Workload, card: str, measured: Breakdown | None) -> None:
    ms = measured.point.median(OURS) if measured else None
    beside = prediction.Measured(measured.stamp.device, ms) if measured and ms else None
    if not (found := prediction.show(pattern, workload, card, beside)):
        return
    times, terms = st.columns(2, gap="large")
    with times:
        widgets.plot(charts.expected_times(found), "predicted_times")
        executed = wording.percent(found.execution.executed_pairs / found.dense_pairs)
        st.caption(
            f"The pattern allows {wording.percent(found.allowed_pairs / found.dense_pairs)} of the "
            f"dense pairs, and the kernel's tiles hold {executed}. The two middle bars assume "
            "that a pair takes as long as in dense attention. The green bar is the ideal time. The "
            "other chart shows what the last bar is made of."
        )
    with terms:
        prediction.show_terms(found)


def _places(kind: str, places: list[tuple[str, float]]) -> str:
    """Words a list of (series, x), and names each series and the unit only once."""
    by_series: dict[str, list[str]] = {}
    for series, x in places:
        by_series.setdefault(series, []).append(x_label(kind, x))
    phrases = []
    for series, labels in by_series.items():
        values = wording.listed(labels)
        phrase = f"{values} tokens" if kind == "length" else f"{SWEEPS[kind].axis.lower()} {values}"
        every = "each " * (len(labels) > 1)
        phrases.append(f"{phrase} ({every}{series})" if series else phrase)
    return "; ".join(phrases)


def _finding(kind: str, known: dict[tuple[str, float], Prediction]) -> str:
    """A difference that is within the model's error counts as neither a win nor a loss."""
    ties = [at for at, found in known.items() if found.is_too_close]
    losses = [at for at, found in known.items() if found.speedup < 1 and at not in ties]
    sentences = []
    if losses:
        sentences.append(f"**Dense attention is predicted to win** at {_places(kind, losses)}.")
    if ties:
        sentences.append(
            "The sparse and the dense time differ by less than the prediction's error at "
            f"{_places(kind, ties)}."
        )
    if len(losses + ties) < len(known):
        others = "the other points" if sentences else "every point shown"
        sentences.append(f"Sparse attention is predicted to win at {others}.")
    return " ".join(sentences)


def _sweep(
    pattern: Pattern, kind: str, workload: Workload, card: str, measured: Sweep | None
) -> None:
    points = page_jobs.result(sweeps.predict_sweep, pattern, kind, workload, card)
    known = {(series, x): found for series, x, found in points if isinstance(found, Prediction)}
    if known:
        st.markdown(f"{SWEEPS[kind].what_varies} {_finding(kind, known)}")
        st.caption(f"Your pattern: {pattern_size(pattern)}.")
        if measured and measured.stamp.device != next(iter(known.values())).card:
            measured = None
        times, gains = st.columns(2, gap="large")
        with times:
            widgets.plot(charts.sweep_times(kind, points, measured), "predicted_sweep_times")
        with gains:
            widgets.plot(charts.sweep_speedups(kind, points, measured), "predicted_sweep_speedups")
        prediction.label_several(known, partial(_places, kind), omit=summaries.TOO_CLOSE)
    missing: dict[str, list[tuple[str, float]]] = {}
    for point in points:
        if isinstance(point.found, NoPrediction):
            missing.setdefault(point.found.reason, []).append((point.series, point.x))
    for reason, places in missing.items():
        where = f" at {_places(kind, places)}" if len(places) < len(points) else ""
        st.caption(f"**No prediction{where}.** {widgets.plain(reason)}")
    if known:
        file = downloads.File(f"predicted-{kind}.csv", str, (sweeps.as_csv(points),), is_quick=True)
        downloads.button("Download predicted CSV", "download_predicted_csv", lambda: file)


def show(
    pattern: Pattern,
    experiment: str,
    machine: Machine,
    own: Workload | None,
    measured: Breakdown | Sweep | None,
) -> None:
    """`own` is the workload of this machine's GPU, and `measured` its current result."""
    card, workload = prediction.choose(machine, own)
    if experiment == BREAKDOWN:
        _breakdown(pattern, workload, card, measured if isinstance(measured, Breakdown) else None)
    else:
        _sweep(
            pattern, experiment, workload, card, measured if isinstance(measured, Sweep) else None
        )
