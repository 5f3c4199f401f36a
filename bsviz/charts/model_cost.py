"""A whole model's cost, by layer and by length."""

import itertools
import math
from collections.abc import Sequence

from bsviz.analysis.cost.model_cost import ModelCost
from bsviz.analysis.cost.summaries import PREFILL, Measure
from bsviz.charts import style
from bsviz.charts.chart import Chart

_GHOST = "rgba(138,143,152,0.25)"
# The middle of the length axis. A label points towards it, so that it stays inside the chart.
_MIDDLE_LENGTH = 2**15
_BYTE_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_FLOP_UNITS = {f"{prefix}FLOP": 1000**power for power, prefix in enumerate(["", *"kMGTPE"])}


def group_colours(names: Sequence[str]) -> dict[str, str]:
    """Dense layers are always blue."""
    others = itertools.cycle(style.RULE_COLOURS[1:])
    return {name: style.BLUE if name == "Dense" else next(others) for name in names}


def _unit(measure: Measure, largest: int) -> tuple[str, int]:
    units = _FLOP_UNITS if measure == PREFILL else _BYTE_UNITS
    return [each for each in units.items() if each[1] <= max(1, largest)][-1]


def layer_bars(
    model_name: str, cost: ModelCost, groups: dict[str, list[int]], measure: Measure
) -> Chart:
    own, dense = (
        [measure.of(each) or 0 for each in some] for some in (cost.layers, cost.dense_layers)
    )
    unit, size = _unit(measure, max(own + dense))
    figure = style.chart("Layer", f"{measure.title}, {unit}", 330, barmode="overlay")
    figure.for_slides(f"{measure.title}, by layer: {model_name} at {cost.seq_len:,} tokens")
    for name, colour in group_colours(list(groups)).items():
        figure.add_bar(
            x=groups[name],
            y=[own[at] / size for at in groups[name]],
            width=0.6,
            name=_as_text(name),
            # The outline keeps a bar visible even if it is a thousandth of the others.
            marker={"color": colour, "line": {"color": colour, "width": 1}},
            hovertext=[f"Layer {at}: {measure.format(own[at])}" for at in groups[name]],
            hoverinfo="text",
        )
    figure.add_scatter(
        x=[at - 0.5 for at in range(len(dense) + 1)],
        y=[value / size for value in (*dense, dense[-1])],
        name="If every layer were dense",
        mode="lines",
        line={"color": style.GREY, "dash": "dash", "shape": "hv", "width": 3},
        hoverinfo="skip",
    )
    figure.update_xaxes(range=[-0.7, len(dense) - 0.3], dtick=1 if len(dense) <= 12 else None)
    return figure.update_layout(legend={"itemclick": False, "itemdoubleclick": False})


def _as_text(name: str) -> str:
    """Plotly reads some HTML tags in a name."""
    return name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def length_curves(
    models: Sequence[tuple[str, Sequence[ModelCost]]], measure: Measure, seq_len: int
) -> Chart:
    figure = style.chart("Tokens", measure.title, 330, hovermode="x unified")
    values: list[int] = []
    for (name, points), colour in zip(models, (style.BLUE, style.PINK), strict=False):
        for label, dash, costs in (
            (f"{name}, if dense", "dot", [each.dense for each in points]),
            (name, None, [each.total for each in points]),
        ):
            y = [measure.of(each) or None for each in costs]
            if not any(y):
                continue
            values += filter(None, y)
            figure.add_scatter(
                x=[each.seq_len for each in points],
                y=y,
                name=_as_text(label),
                mode="lines",
                line={"color": colour, "dash": dash, "width": 1.5 if dash else 2.5},
                text=[measure.text(each) for each in costs],
                hovertemplate="%{text}",
            )
    figure.add_vline(seq_len, color=style.MUTED, width=1)
    side = "left" if seq_len < _MIDDLE_LENGTH else "right"
    place = {"x": math.log10(seq_len), "y": 0, "yref": "paper", "yanchor": "bottom"}
    figure.add_annotation(text=f"{seq_len:,} tokens", xanchor=side, **place)
    lengths = [4**power for power in range(1, 12)]
    labels = [f"{n >> 20}M" if n >> 20 else f"{n >> 10}k" if n >> 10 else str(n) for n in lengths]
    figure.update_xaxes(type="log", tickvals=lengths, ticktext=labels)
    base = 10 if measure == PREFILL else 4
    ticks = [base**power for power in range(32) if base**power <= base * max(values, default=1)]
    texts = [measure.format(tick).replace(".0 ", " ") for tick in ticks]
    return figure.update_yaxes(type="log", tickvals=list(map(float, ticks)), ticktext=texts)


def layer_strip(cost: ModelCost, groups: dict[str, list[int]]) -> str:
    """An SVG picture with a bar for each layer: its prefill operations, as a share of dense."""
    width, height, lowest = 300, 48, 4
    step, bars = width / len(cost.layers), []
    for name, colour in group_colours(list(groups)).items():
        for at in groups[name]:
            share = cost.layers[at].prefill_flops / cost.dense_layers[at].prefill_flops
            for fill, top in ((_GHOST, 0), (colour, min(height - lowest, height * (1 - share)))):
                bars.append(
                    f'<rect x="{at * step:.1f}" y="{top:.1f}" width="{0.8 * step:.1f}" '
                    f'height="{height - top:.1f}" fill="{fill}"/>'
                )
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">'
    return "".join([opening, *bars, "</svg>"])
