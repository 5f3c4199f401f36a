"""The Speed page's breakdown and sweeps, predicted for the user's own pattern."""

import streamlit as st

from bsviz import wording
from bsviz.bench.records import Machine, Workload
from bsviz.bench.suite.cases import BREAKDOWN, SWEEPS
from bsviz.bench.suite.records import OURS, Breakdown, Sweep
from bsviz.bench.suite.tables import x_label
from bsviz.charts import prediction as charts
from bsviz.pattern import Pattern
from bsviz.prediction import sweeps
from bsviz.prediction.records import NoPrediction, Prediction
from bsviz.prediction.sweeps import PredictedPoint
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
            f"dense pairs, and the kernel's tiles hold {executed}. The green bar is the ideal. The "
            "other chart shows what the last bar is made of."
        )
    with terms:
        prediction.show_terms(found)


def _place(kind: str, point: PredictedPoint) -> str:
    value = x_label(kind, point.x)
    place = f"{value} tokens" if kind == "length" else f"{SWEEPS[kind].axis.lower()} {value}"
    return f"{place} ({point.series})" if point.series else place


def _finding(kind: str, known: list[tuple[PredictedPoint, Prediction]]) -> str:
    """A difference that is within the model's error counts as neither a win nor a loss."""
    first = known[0][1]
    margin = 1 + max(first.accuracy.percentile_90, first.dense_accuracy.percentile_90)
    losses = [_place(kind, at) for at, found in known if found.speedup < 1 / margin]
    ties = [_place(kind, at) for at, found in known if 1 / margin <= found.speedup <= margin]
    sentences = []
    if losses:
        sentences.append(f"**Dense attention is predicted to win** at {'; '.join(losses)}.")
    if ties:
        sentences.append(f"The difference is within the model's error at {'; '.join(ties)}.")
    if len(losses + ties) < len(known):
        others = "the other points" if sentences else "every point shown"
        sentences.append(f"Sparse attention is predicted to win at {others}.")
    return " ".join(sentences)


def _sweep(
    pattern: Pattern, kind: str, workload: Workload, card: str, measured: Sweep | None
) -> None:
    points = page_jobs.result(sweeps.predict_sweep, pattern, kind, workload, card)
    known = [(point, point.found) for point in points if isinstance(point.found, Prediction)]
    if known:
        st.markdown(f"{SWEEPS[kind].what_varies} {_finding(kind, known)}")
        if measured and measured.stamp.device != known[0][1].card:
            measured = None
        times, gains = st.columns(2, gap="large")
        with times:
            widgets.plot(charts.sweep_times(kind, points, measured), "predicted_sweep_times")
        with gains:
            widgets.plot(charts.sweep_speedups(kind, points, measured), "predicted_sweep_speedups")
        prediction.label_several({_place(kind, point): found for point, found in known})
    missing: dict[str, list[str]] = {}
    for point in points:
        if isinstance(point.found, NoPrediction):
            missing.setdefault(point.found.reason, []).append(_place(kind, point))
    for reason, places in missing.items():
        where = f" at {'; '.join(places)}" if len(places) < len(points) else ""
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
