"""Where the time goes: the breakdown of one run, and sweeps."""

import math

from bsviz import wording
from bsviz.bench.suite.cases import SCATTERED, SWEEPS
from bsviz.bench.suite.records import DENSE, FLEX, OURS, Breakdown, Point, Sweep
from bsviz.bench.suite.tables import CONTENDER_TITLES, x_label
from bsviz.charts import style
from bsviz.charts.chart import Chart, Properties, trace
from bsviz.charts.runs import bars

_COLOURS = {OURS: style.BLUE, FLEX: style.ORANGE, DENSE: style.GREY}
_SYMBOLS = {OURS: "circle", FLEX: "diamond", DENSE: "square"}


def expected_times(breakdown: Breakdown) -> Chart:
    times = breakdown.expected_ms()
    texts = [wording.milliseconds(time) for time in times.values()]
    return bars(times, texts, [style.GREY, style.GREEN, style.SKY, style.BLUE], "Time (ms)", 240)


def row_lengths(breakdown: Breakdown) -> Chart:
    figure = style.chart("Query block", "Active blocks", 240, showlegend=False)
    figure.add_scatter(
        y=breakdown.blocks_a_row,
        line={"color": style.BLUE, "shape": "hvh"},
        fill="tozeroy",
        hovertemplate="Row %{x}: %{y} blocks<extra></extra>",
    )
    rows = len(breakdown.blocks_a_row)
    return figure.update_xaxes(range=[-0.04 * rows - 0.5, 1.04 * rows])


def against_ceiling(achieved: float, ceiling: float, unit: str) -> Chart:
    values = {"This kernel": achieved, "The card's ceiling": ceiling}
    texts = [f"{achieved:,.4g} ({wording.percent(achieved / ceiling)})", f"{ceiling:,.4g}"]
    return bars(values, texts, [style.BLUE, style.GREY], unit, 150)


def sweep_axes(kind: str, ticks: list[float], y_title: str) -> Chart:
    figure = style.chart(SWEEPS[kind].axis, y_title, 380, showlegend=True)
    # On a log axis, close ticks would overprint.
    ticks = [x for x, later in zip(ticks, [*ticks[1:], math.inf], strict=True) if later > 1.4 * x]
    labels = [x_label(kind, x) for x in ticks]
    figure.update_xaxes(type="log", tickvals=ticks, ticktext=labels)
    steps = [digit * 10.0**power for power in range(-4, 5) for digit in (1, 2, 5)]
    return figure.update_yaxes(type="log", tickvals=steps, ticktext=[f"{y:g}" for y in steps])


def _sweep_chart(sweep: Sweep, y_title: str) -> Chart:
    ticks = [point.x for point in sweep.points if point.series != SCATTERED]
    return sweep_axes(sweep.kind, ticks, y_title)


def _lines(sweep: Sweep, contenders: tuple[str, ...]) -> list[tuple[str, list[Point], Properties]]:
    """An empty trace for each contender and series that was timed, with its points."""
    lines = []
    for series in dict.fromkeys(point.series for point in sweep.points):
        points = [point for point in sweep.points if point.series == series]
        for contender in contenders:
            repeats_dense = contender == DENSE and series == SCATTERED
            if repeats_dense or not any(contender in point.timings for point in points):
                continue
            name = CONTENDER_TITLES[contender]
            line = trace(
                "scatter",
                x=[point.x for point in points],
                name=f"{name}, {series}" if series and contender != DENSE else name,
                mode="lines+markers",
                line={"color": _COLOURS[contender], "dash": "dot" if series == SCATTERED else None},
                marker={"symbol": _SYMBOLS[contender], "size": 8},
            )
            lines.append((contender, points, line))
    return lines


def sweep_times(sweep: Sweep) -> Chart:
    figure = _sweep_chart(sweep, "Median time (ms)")
    for contender, points, line in _lines(sweep, (OURS, FLEX, DENSE)):
        times = [point.median(contender) for point in points]
        figure.add_trace(line | {"y": times, "hovertemplate": "%{y:.3g} ms"})
    return figure


def sweep_speedups(sweep: Sweep) -> Chart:
    """On a log scale, so that 0.5× is as far from 1× as 2× is."""
    figure = _sweep_chart(sweep, "Speedup over dense")
    every = [1.0]
    for contender, points, line in _lines(sweep, (OURS, FLEX)):
        gains = [point.speedup(DENSE, contender) for point in points]
        figure.add_trace(line | {"y": gains, "hovertemplate": "%{y:.3g}×"})
        every += [gain for gain in gains if gain]
    return shade_losses(figure, every)


def shade_losses(figure: Chart, every: list[float]) -> Chart:
    """Marks where dense attention wins. `every` is 1 and all the speedups in the chart."""
    figure.add_band("y", min(every) / 1.6, 1, style.translucent(style.VERMILION, 0.12))
    figure.add_trace(style.legend_entry("dense wins", style.translucent(style.VERMILION, 0.3)))
    return figure.update_yaxes(range=[math.log10(min(every) / 1.6), math.log10(max(every) * 1.4)])
