"""The results of one run: times, pairs and differences."""

import textwrap

import numpy as np

from bsviz import wording
from bsviz.bench.records import Difference, Timing
from bsviz.charts import style
from bsviz.charts.chart import Chart

# Longer labels would leave a phone no room for the bars.
_LABEL_CHARACTERS = 28


def bars(
    values: dict[str, float], texts: list[str], colours: list[str], title: str, height: int = 200
) -> Chart:
    figure = style.chart(title, "", height)
    figure.add_bar(
        y=["<br>".join(textwrap.wrap(name, _LABEL_CHARACTERS)) for name in values],
        x=list(values.values()),
        orientation="h",
        text=texts,
        textposition="outside",
        cliponaxis=False,
        marker={"color": colours},
        hoverinfo="skip",
    )
    figure.update_xaxes(range=[0, 1.3 * max(values.values())])
    return figure.update_yaxes(autorange="reversed")


def time_bars(timings: dict[str, Timing]) -> Chart:
    medians = {label: timing.median_ms for label, timing in timings.items()}
    texts = [wording.milliseconds(median) for median in medians.values()]
    return bars(medians, texts, [style.BLUE, style.GREY, style.GREY], "Median time (ms)", 170)


def pair_bars(pairs: dict[str, int]) -> Chart:
    texts = [f"{count:,}" for count in pairs.values()]
    return bars({**pairs}, texts, [style.GREY, style.GREEN, style.BLUE], "Token pairs, one head")


def byte_bars(counts: dict[str, int]) -> Chart:
    """Takes the bytes of dense attention, the fewest that the pattern needs, and those read."""
    sizes = {name: count / 2**20 for name, count in counts.items()}
    texts = [wording.byte_size(count) for count in counts.values()]
    colours = [style.GREY, style.GREEN, style.BLUE]
    return bars(sizes, texts, colours, "Keys and values read, all heads (MiB)")


def difference_map(difference: Difference, tokens_per_bin: int, token_role: str) -> Chart:
    """The largest difference by head and position. Places that were not compared stay blank."""
    where = difference.where
    figure = style.chart(
        f"{token_role} token", "Head", int(np.clip(130 + 14 * len(where), 190, 380))
    )
    cells = {"x0": (tokens_per_bin - 1) / 2, "dx": tokens_per_bin, "hoverongaps": False}
    place = "Head %{y}, near token %{x:,.0f}<br>"
    figure.add_heatmap(
        z=np.where(np.isinf(where), np.nan, where),
        zmin=0,
        zmax=float(where[np.isfinite(where)].max(initial=0)) or 1,
        colorscale=style.SEQUENTIAL,
        colorbar={"title": "Largest", "thickness": 12, "exponentformat": "e"},
        hovertemplate=place + "%{z:.1e}<extra></extra>",
        **cells,
    )
    if np.isinf(where).any():
        figure.add_heatmap(
            z=np.where(np.isinf(where), 1.0, np.nan),
            colorscale=style.steps([style.VERMILION]),
            showscale=False,
            hovertemplate=place + "not finite<extra></extra>",
            **cells,
        )
        figure.add_trace(style.legend_entry("not finite", style.VERMILION))
    figure.update_xaxes(showgrid=False, tickformat=",d")
    return figure.update_yaxes(autorange="reversed", showgrid=False, dtick=-(-len(where) // 8))
