"""A roofline: the speed that a card's memory and arithmetic allow, and where a run lies below it."""

import math
from typing import NamedTuple

from bsviz.bench.suite.records import Ceilings
from bsviz.charts import style
from bsviz.charts.chart import Chart


class Dot(NamedTuple):
    operations: int
    bytes_moved: int
    ms: float

    @property
    def intensity(self) -> float:
        return self.operations / self.bytes_moved

    @property
    def tflops(self) -> float:
        return self.operations / self.ms / 1e9


def roof(ceilings: Ceilings, intensity: float) -> float:
    """The most TFLOP/s at this many operations per byte."""
    return min(ceilings.tflops, intensity * ceilings.gigabytes_a_second / 1000)


def _log_axis(low: float, high: float) -> dict[str, object]:
    ticks = [10.0**power for power in range(-6, 9)]
    labels = [f"{tick:,.0f}" if tick >= 1 else f"{tick:g}" for tick in ticks]
    limits = [math.log10(low), math.log10(high)]
    return {"type": "log", "range": limits, "tickvals": ticks, "ticktext": labels}


def roofline(dots: dict[str, Dot], ceilings: Ceilings, is_measured: bool) -> Chart:
    """The first dot is the pattern's. Dots that were not measured are hollow."""
    corner = ceilings.ridge
    intensities = [corner, *(dot.intensity for dot in dots.values())]
    xs = [min(intensities) / 8, corner, max(intensities) * 8]
    ys = [roof(ceilings, x) for x in xs]
    figure = style.chart("Operations per byte of memory", "TFLOP/s", 300, showlegend=True)
    figure.add_scatter(
        x=xs,
        y=ys,
        name="The card's ceilings",
        mode="lines",
        line={"color": style.GREEN, "width": 3},
        fill="tozeroy",
        fillcolor=style.translucent(style.GREEN, 0.08),
        hoverinfo="skip",
    )
    for text, x, anchor in (
        (f"Memory: {ceilings.gigabytes_a_second:,.0f} GB/s", corner / 1.6, "right"),
        (f"Arithmetic: {ceilings.tflops:,.0f} TFLOP/s", xs[2], "right"),
    ):
        place = {"x": math.log10(x), "y": math.log10(roof(ceilings, x))}
        figure.add_annotation(text=text, **place, xanchor=anchor, yanchor="bottom", yshift=4)
    looks = (style.BLUE, "circle"), (style.GREY, "square")
    for (name, dot), (colour, symbol) in zip(dots.items(), looks, strict=False):
        marker = {"color": colour, "size": 12, "line": {"width": 0 if is_measured else 3}}
        figure.add_scatter(
            x=[dot.intensity],
            y=[dot.tflops],
            name=name,
            mode="markers",
            marker=marker | {"symbol": symbol if is_measured else f"{symbol}-open"},
            hovertemplate="%{x:,.1f} operations per byte, %{y:,.3g} TFLOP/s",
        )
    speeds = [*ys, *(dot.tflops for dot in dots.values())]
    figure.update_xaxes(**_log_axis(xs[0], xs[2]))
    return figure.update_yaxes(**_log_axis(min(speeds) / 2, max(speeds) * 3))
