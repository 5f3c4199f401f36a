"""The size of the KV cache while a model reads a prompt and writes."""

import numpy as np

from bsviz.charts import style
from bsviz.charts.chart import Chart
from bsviz.quality.writing_records import Writing


def cache_sizes(found: Writing, step: int) -> Chart:
    """Both caches after each step, with a dot at `step`."""
    is_small = found.dense.cache_bytes.max() < 2**20
    unit, unit_bytes = ("KiB", 2**10) if is_small else ("MiB", 2**20)
    figure = style.chart("Tokens read", f"KV cache ({unit})", 320, hovermode="x unified")
    tokens = np.r_[0, found.tokens_read]
    for name, run, colour, width in (
        ("dense", found.dense, style.GREY, 5),
        ("sparse", found.sparse, style.BLUE, 2),
    ):
        sizes = np.r_[0, run.cache_bytes] / unit_bytes
        line = {"color": colour, "width": width}
        hover = f"%{{y:.1f}} {unit}"
        figure.add_scatter(
            x=tokens, y=sizes, name=name, mode="lines", line=line, hovertemplate=hover
        )
        dot = {"marker": {"color": colour, "size": 8 + width}, "showlegend": False}
        now = slice(step + 1, step + 2)
        figure.add_scatter(x=tokens[now], y=sizes[now], mode="markers", hoverinfo="skip", **dot)
    figure.add_band("x", 0, found.prompt_tokens, style.FAINT)
    figure.add_annotation(x=0, y=0.97, yref="paper", xanchor="left", text=" the prompt")
    return figure.update_yaxes(rangemode="tozero").update_xaxes(tickformat=",d")
