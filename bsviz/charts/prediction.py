"""Predicted times: their terms, and sweeps."""

from bsviz import wording
from bsviz.bench.suite.cases import SCATTERED
from bsviz.bench.suite.records import DENSE, OURS, Sweep
from bsviz.charts import speed, style
from bsviz.charts.chart import Chart
from bsviz.charts.runs import bars
from bsviz.prediction.model import TERMS
from bsviz.prediction.records import Prediction
from bsviz.prediction.sweeps import PredictedPoint


def terms(found: Prediction) -> Chart:
    """Each term's bar starts where the one before it ends, so that they add up to the total."""
    parts = {TERMS[term]: ms for term, ms in found.terms_ms.items()}
    # The figures beside this chart are in milliseconds, and its bars are often in microseconds.
    times = parts | {f"Total: {wording.milliseconds(found.predicted_ms)}": found.predicted_ms}
    texts = [wording.device_time(ms) for ms in times.values()]
    unit, scale = ("µs", 1000) if found.predicted_ms < 1 else ("ms", 1)
    lengths = {name: scale * ms for name, ms in times.items()}
    figure = bars(
        lengths, texts, [style.SKY] * len(parts) + [style.BLUE], f"Predicted time ({unit})", 300
    )
    starts = [scale * sum(list(parts.values())[:at]) for at in range(len(parts))]
    return figure.update_traces(base=[*starts, 0])


def expected_times(found: Prediction) -> Chart:
    per_pair = found.dense_ms / found.dense_pairs
    times = {
        "Dense pairs, predicted": found.dense_ms,
        "Allowed pairs at that rate": per_pair * found.allowed_pairs,
        "Executed pairs at that rate": per_pair * found.execution.executed_pairs,
        "Sparse kernel, predicted": found.predicted_ms,
    }
    texts = [wording.milliseconds(ms) for ms in times.values()]
    colours = [style.GREY, style.GREEN, style.SKY, style.BLUE]
    return bars(times, texts, colours, "Predicted time (ms)", 300)


def _by_series(points: list[PredictedPoint]) -> dict[str, dict[float, Prediction]]:
    found: dict[str, dict[float, Prediction]] = {}
    for series, x, each in points:
        if isinstance(each, Prediction):
            found.setdefault(series, {})[x] = each
    return found


def _line(figure: Chart, name: str, series: str, values: dict[float, float], colour: str) -> None:
    """Hollow markers and a broken line tell a prediction from a measurement."""
    is_scattered = series == SCATTERED
    figure.add_scatter(
        x=list(values),
        y=list(values.values()),
        name=f"{name}, {series}" if series else name,
        mode="lines+markers",
        line={"color": colour, "dash": "dot" if is_scattered else "dash"},
        marker={"symbol": "diamond-open" if is_scattered else "circle-open", "size": 9},
        hovertemplate="%{y:.3g}",
    )


def _measured(
    figure: Chart, name: str, sweep: Sweep, values: list[float | None], colour: str
) -> None:
    x, marker = [point.x for point in sweep.points], {"color": colour, "size": 6}
    figure.add_scatter(
        x=x, y=values, name=name, mode="markers", marker=marker, hovertemplate="%{y:.3g}"
    )


def _axes(kind: str, points: list[PredictedPoint], y_title: str) -> Chart:
    return speed.sweep_axes(kind, [each.x for each in points if each.series != SCATTERED], y_title)


def sweep_times(kind: str, points: list[PredictedPoint], measured: Sweep | None) -> Chart:
    figure = _axes(kind, points, "Predicted time (ms)")
    for series, found in _by_series(points).items():
        _line(figure, "bsviz", series, {x: p.predicted_ms for x, p in found.items()}, style.BLUE)
        if series != SCATTERED:
            _line(
                figure, "Dense attention", "", {x: p.dense_ms for x, p in found.items()}, style.GREY
            )
    if measured:
        for contender, colour in ((OURS, style.BLUE), (DENSE, style.GREY)):
            times = [point.median(contender) for point in measured.points]
            _measured(figure, f"{contender}, measured", measured, times, colour)
    return figure


def sweep_speedups(kind: str, points: list[PredictedPoint], measured: Sweep | None) -> Chart:
    figure, every = _axes(kind, points, "Predicted speedup over dense"), [1.0]
    for series, found in _by_series(points).items():
        _line(figure, "bsviz", series, {x: p.speedup for x, p in found.items()}, style.BLUE)
        every += [each.speedup for each in found.values()]
    if measured:
        gains = [point.speedup(DENSE) for point in measured.points]
        _measured(figure, "measured", measured, gains, style.BLUE)
        every += filter(None, gains)
    return speed.shade_losses(figure, every)
