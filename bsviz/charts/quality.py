"""Mistakes, learning curves, a language model's losses and attention, and adaptive patterns."""

import html
import math
import re
from typing import Any

import numpy as np

from bsviz import wording
from bsviz.charts import style
from bsviz.charts.chart import Chart
from bsviz.charts.runs import bars
from bsviz.quality.adaptive import ORACLE, Outcome
from bsviz.quality.block_choice import Choice
from bsviz.quality.mistakes import Decoding, Lab
from bsviz.quality.records import TOY_CLASSES, Accuracy, Floats, Quality, Training
from bsviz.quality.selection import ChoiceCost

SMOOTHED_TOKENS = 32
_DENSE, _SPARSE = {"color": style.GREY, "width": 5}, {"color": style.BLUE, "width": 2}
_FAINTEST_DECADE = -3
_METHOD_LEGEND = (
    ("Chosen from the content", style.BLUE),
    ("Chosen from the true weights", style.GREEN),
    ("Fixed", style.GREY),
)


def moves(lab: Lab, with_faults: bool) -> Chart:
    figure = style.chart("Query token", "Change in its output", 260, showlegend=True)
    figure.add_bar(y=lab.right_moves, name="correct", marker={"color": style.BLUE})
    if with_faults:
        figure.add_bar(y=lab.faulty_moves, name="with the bugs", marker={"color": style.VERMILION})
    figure.add_band("x", -0.5, lab.changed_token - 0.5, style.FAINT)
    figure.add_annotation(x=0, y=0.95, yref="paper", xanchor="left", text="the past")
    return figure.update_xaxes(dtick=1).update_traces(hovertemplate="%{y:.3f}")


def decoding_mask(decoding: Decoding) -> Chart:
    """The decoded queries against all keys, with the edge of the triangle in either corner."""
    queries, keys = decoding.right.shape
    figure = style.chart("Key token", "Query token", 260, showlegend=True)
    colours = {"kept": style.BLUE, "lost": style.translucent(style.VERMILION, 0.45)}
    figure.add_heatmap(
        z=np.where(decoding.faulty, 1, 2 * decoding.right),
        y0=decoding.cached,
        dy=1,
        zmin=-0.5,
        zmax=2.5,
        colorscale=style.steps([style.FAINT, *colours.values()]),
        showscale=False,
        xgap=1,
        ygap=1,
        hoverinfo="skip",
    )
    for name, colour in colours.items():
        figure.add_trace(style.legend_entry(name, colour))
    stairs = np.arange(queries).repeat(2)
    for name, first_key, line in (
        ("correct edge", decoding.cached, {"color": style.GREEN, "width": 3}),
        ("wrong edge", 0, {"color": style.VERMILION, "width": 3, "dash": "dot"}),
    ):
        y = decoding.cached + stairs + np.tile([-0.5, 0.5], queries)
        look = {"mode": "lines", "line": line, "hoverinfo": "skip"}
        figure.add_scatter(x=first_key + stairs + 0.5, y=y, name=name, **look)
    axis = {"dtick": 1, "showgrid": False, "zeroline": False}
    figure.update_layout(legend={"itemclick": False, "itemdoubleclick": False})
    figure.update_xaxes(range=[-0.6, keys - 0.4], **axis)
    return figure.update_yaxes(range=[keys - 0.5, decoding.cached - 0.5], **axis)


def block_scores(right: Choice, faulty: Choice) -> Chart:
    figure = style.chart("Earlier key block", "Mean query · mean key", 260, showlegend=True)
    for name, choice, colour in (
        ("correct", right, style.BLUE),
        ("with the later queries", faulty, style.VERMILION),
    ):
        texts = [
            f"{score:.2f}".replace("-", "−") + "<br><b>chosen</b>" * (block == choice.best)
            for block, score in zip(choice.blocks.tolist(), choice.scores, strict=True)
        ]
        look = {"marker": {"color": colour}, "textposition": "outside", "hoverinfo": "skip"}
        figure.add_bar(x=choice.blocks, y=choice.scores, text=texts, name=name, **look)
    scores = [0, *right.scores, *faulty.scores]
    room = 0.4 * (max(scores) - min(scores))
    figure.update_yaxes(range=[min(scores) - room, max(scores) + room])
    return figure.update_xaxes(type="category")


def learning_curves(training: Training) -> Chart:
    figure = style.chart("Training step", "Loss (nats)", 320, hovermode="x unified")
    figure.add_scatter(x=training.steps, y=training.dense_loss, name="dense", line=_DENSE)
    figure.add_scatter(x=training.steps, y=training.sparse_loss, name="sparse", line=_SPARSE)
    guess = {"line": {"color": style.ORANGE, "dash": "dot"}, "name": "guessing"}
    figure.add_scatter(x=training.steps[[0, -1]], y=[math.log(TOY_CLASSES)] * 2, **guess)
    figure.update_traces(mode="lines", hovertemplate="%{y:.3f}")
    return figure.update_yaxes(rangemode="tozero")


def _accuracy_chart(axis: str) -> Chart:
    figure = style.chart(axis, "Accuracy", 320, hovermode="x unified")
    return figure.update_yaxes(range=[0, 1.06], tickformat=".0%")


def accuracy_by_distance(found: Accuracy) -> Chart:
    figure = _accuracy_chart("Distance to the answer (tokens)")
    x, limit = found.groups, {"color": style.ORANGE, "dash": "dash"}
    mode = "lines" if len(x) > 1 else "markers"
    figure.add_scatter(x=x, y=found.dense, name="dense", line=_DENSE, mode=mode)
    figure.add_scatter(x=x, y=found.sparse, name="sparse", line=_SPARSE, mode="lines+markers")
    figure.add_scatter(x=x, y=found.limit, name="reach's limit", line=limit, mode=mode)
    return figure.update_traces(hovertemplate="%{y:.1%}")


def accuracy_by_hops(found: Accuracy) -> Chart:
    figure = _accuracy_chart("Hops to the answer, in the sparse pattern")
    order = np.argsort(np.where(found.groups < 0, np.inf, found.groups))
    x = ["never" if hops < 0 else str(hops) for hops in found.groups[order]]
    figure.add_bar(x=x, y=found.dense[order], name="dense", marker={"color": style.GREY})
    figure.add_bar(x=x, y=found.sparse[order], name="sparse", marker={"color": style.BLUE})
    dash = {"symbol": "diamond", "size": 10, "color": style.ORANGE}
    figure.add_scatter(x=x, y=found.limit[order], name="reach's limit", mode="markers", marker=dash)
    return figure.update_xaxes(type="category").update_traces(hovertemplate="%{y:.1%}")


def loss_along_text(quality: Quality) -> Chart:
    figure = style.chart("Token", "Loss (nats)", 300, hovermode="x unified")
    count = len(quality.dense_loss)
    # Plotly reads some HTML in its texts, and these words are the visitor's.
    words = [html.escape("".join(quality.words[max(0, at - 4) : at + 2])) for at in range(count)]
    window = np.ones(SMOOTHED_TOKENS)
    for name, losses, line, hover in (
        ("dense", quality.dense_loss, _DENSE, "%{y:.2f}"),
        ("sparse", quality.sparse_loss, _SPARSE, "%{y:.2f}<br>…%{text}"),
    ):
        means = np.convolve(losses, window)[:count] / np.convolve(np.ones(count), window)[:count]
        look = {"line": line, "mode": "lines", "text": words, "hovertemplate": hover}
        figure.add_scatter(x0=1, dx=1, y=means, name=name, **look)
    return figure.update_yaxes(rangemode="tozero")


def by_layer_and_head(shares: Floats, title: str) -> Chart:
    layers, heads = shares.shape
    figure = style.chart("Layer", "Head", 130 + 18 * min(heads, 16))
    figure.add_heatmap(
        z=shares.T,
        zmin=0,
        zmax=1,
        xgap=1,
        ygap=1,
        colorscale=style.SEQUENTIAL,
        colorbar={"title": {"text": title, "side": "right"}, "thickness": 12, "tickformat": ".0%"},
        hovertemplate="Layer %{x}, head %{y}: %{z:.1%}<extra></extra>",
    )
    plain = {"showgrid": False, "zeroline": False}
    figure.update_xaxes(dtick=-(-layers // 12), **plain)
    return figure.update_yaxes(dtick=-(-heads // 12), autorange="reversed", **plain)


def attention_map(
    weights: Floats,
    allowed: Floats,
    seq_len: int,
    cell: int,
    unit: str = "token",
    height: int = 500,
) -> Chart:
    """Kept attention in blue and lost attention in vermilion, on a log scale, over the pattern."""
    figure = style.matrix(unit, seq_len, height).for_slides("Attention weights, kept and lost")
    cells: dict[str, Any] = {"x0": (cell - 1) / 2, "y0": (cell - 1) / 2, "dx": cell, "dy": cell}
    cells |= {"showscale": False, "hoverinfo": "skip"}
    shade = [(0, style.CLEAR), (1, style.translucent(style.GREY, 0.3))]
    figure.add_heatmap(z=allowed.astype(np.float32), zmin=0, zmax=1, colorscale=shade, **cells)
    for name, colour, share in (
        ("lost", style.VERMILION, 1 - allowed),
        ("kept", style.BLUE, allowed),
    ):
        decades = np.log10(np.maximum(weights.astype(np.float32) * share, 1e-9)).astype(np.float32)
        scale = [
            (0, style.translucent(colour, 0)),
            (0.4, style.translucent(colour, 0.3)),
            (1, colour),
        ]
        figure.add_heatmap(z=decades, zmin=_FAINTEST_DECADE, zmax=-0.5, colorscale=scale, **cells)
        figure.add_trace(style.legend_entry(name, colour))
    return figure.add_trace(style.legend_entry("the pattern", style.MUTED))


def perplexity_bars(values: dict[str, float]) -> Chart:
    """The first is dense attention's."""
    colours = [style.GREY] + [style.BLUE] * (len(values) - 1)
    texts = [wording.perplexity(value) for value in values.values()]
    figure = bars(values, texts, colours, "Perplexity (log scale)", 260)
    return figure.update_xaxes(
        type="log", range=[0, math.log10(max(values.values())) + 0.6], dtick=1
    )


def mass_bars(shares: dict[str, float]) -> Chart:
    texts = [wording.percent(share) for share in shares.values()]
    figure = bars(shares, texts, [style.BLUE] * len(shares), "Mass kept", 300)
    return figure.update_xaxes(tickformat=".0%", range=[0, 1.12])


def method_label(outcome: Outcome) -> str:
    """The name without its explanation."""
    return re.split(r"[,(]", outcome.name)[0].strip()


def choice_cost_bars(cost: ChoiceCost) -> Chart:
    times = {
        "Choosing the blocks": cost.choosing.median_ms,
        "Attending them": cost.attending.median_ms,
        "Dense attention": cost.dense.median_ms,
    }
    texts = [wording.milliseconds(time) for time in times.values()]
    title = "Median CPU time (ms)" if cost.dense.threads else "Median time (ms)"
    return bars(times, texts, [style.ORANGE, style.BLUE, style.GREY], title, 220)


def adaptive_bars(outcomes: list[Outcome], field: str, title: str) -> Chart:
    """A label gives its number of blocks only if that differs from the first outcome's."""
    budget = outcomes[0].active_blocks

    def label(outcome: Outcome) -> str:
        blocks = f" ({wording.counted(outcome.active_blocks, 'block')})"
        return method_label(outcome) + blocks * (outcome.active_blocks != budget)

    values = {label(each): getattr(each, field) for each in outcomes}
    colours = [
        style.GREEN if each.name == ORACLE else style.BLUE if each.is_adaptive else style.GREY
        for each in outcomes
    ]
    figure = bars(
        values, [wording.percent(value) for value in values.values()], colours, title, 370
    )
    figure.for_slides(f"{title}, with {wording.counted(budget, 'block')}", _METHOD_LEGEND)
    return figure.update_xaxes(tickformat=".0%", range=[0, 1.3 * max(0.01, *values.values())])
