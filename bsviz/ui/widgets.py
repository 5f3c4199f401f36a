"""Small pieces that several pages show."""

import re
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from bsviz.analysis.reach import Reach

DIAMETER_HELP = (
    "The most layers that any token needs before it can depend on another. "
    "∞ means that some pair is never joined, however many layers there are."
)


def plain(text: str) -> str:
    """Makes any text safe for Streamlit's Markdown: no links, images, emoji, maths or styles."""
    # Shortcodes, bare links and arrows are found after escapes are undone, so they are broken up
    # with an invisible word joiner.
    text = re.sub(r"(:(?=\S)|@|www(?=\.)|-(?=[->])|<(?=[-=])|>(?==)|~(?==))", "\\1\u2060", text)
    return re.sub(r"([\\`*_{}\[\]<>#|~$&!])", r"\\\1", " ".join(text.split()))


def error(message: str) -> None:
    st.error(plain(message), icon=":material/error:")


def heading(title: str, question: str) -> None:
    with st.container(gap=None):
        st.title(title, anchor=False)
        st.caption(question)


def plot(figure: go.Figure, key: str, **options: Any) -> Any:
    hidden = ["select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d"]
    config = {"displaylogo": False, "modeBarButtonsToRemove": hidden}
    return st.plotly_chart(figure, key=key, config=config, **options)


def diameter_label(reach: Reach) -> str:
    if reach.diameter_lower_bound is None:
        return "∞"
    return f"{reach.diameter:,}" if reach.hops_exact else f"≥ {reach.diameter_lower_bound:,}"
