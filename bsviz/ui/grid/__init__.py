"""Blocks or tokens, coloured by rule. It is no Plotly chart, since loading Plotly takes a browser
longer than all the rest of the first page."""

import base64
from collections.abc import Callable
from typing import Any

import streamlit as st

from bsviz.analysis.owners import BlockDetail, Owners, owner_labels
from bsviz.analysis.pooling import cell_size
from bsviz.figures import blocks, style
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Mask
from bsviz.pattern.pattern import layout_of
from bsviz.ui import results, widgets

_mount = widgets.component("grid", __file__)


def _data(
    pattern: Pattern, owners: Owners, spans: tuple[range, range], partial: Mask | None
) -> dict[str, Any]:
    colours, pooled = (
        style.owner_colours(len(pattern.rules)),
        cell_size(max(owners.shape), blocks.MOST_PIXELS),
    )
    queries, keys = ({"first": span.start, "count": len(span)} for span in spans)
    return {
        "picture": blocks.data_url(blocks.picture(owners, colours, partial=partial)),
        "owners": base64.b64encode(owners.tobytes() if pooled == 1 else b"").decode(),
        "labels": owner_labels(pattern),
        "pooled": pooled,
        "queries": queries,
        "keys": keys,
    }


def of_blocks(
    pattern: Pattern,
    key: str,
    chosen: tuple[int, int] | None = None,
    on_pick: Callable[[int, int], None] = lambda query, key: None,
) -> None:
    """With a `chosen` block, a click picks another."""
    layout, every = layout_of(pattern), range(pattern.blocks)
    data = _data(pattern, results.owners(pattern), (every, every), layout.partial)
    legend = blocks.rule_legend(pattern)
    if data["pooled"] > 1:
        size = data["pooled"]
        legend.append(
            (f"fainter: of a pixel's {size}×{size} blocks, some are off or partial", style.MUTED)
        )
    elif len(layout.partial_blocks):
        legend.append(("fainter: partial block", style.MUTED))

    def picked() -> None:
        if block := st.session_state[key].get("picked"):
            on_pick(*(max(0, int(index)) for index in block))

    _mount(
        key=key,
        data=data | {"unit": "block", "legend": legend, "chosen": chosen},
        on_picked_change=picked,
    )


def of_tokens(pattern: Pattern, detail: BlockDetail, key: str) -> None:
    data = _data(pattern, detail.owners, (detail.queries, detail.keys), None)
    _mount(key=key, data=data | {"unit": "token", "legend": [], "chosen": None})
