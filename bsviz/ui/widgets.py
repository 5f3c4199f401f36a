"""Small pieces that several pages show."""

import copy
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urljoin

import streamlit as st
from pydantic_core import to_json

from bsviz.analysis.reach.summary import Reach
from bsviz.charts.chart import Chart
from bsviz.charts.figures import figure_of

LOSS_HELP = "*Loss* is −ln of the probability given to the right answer, in *nats*; 0 is perfect."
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


def is_phone() -> bool:
    return "Mobi" in st.context.headers.get("User-Agent", "")


def heading(title: str, question: str) -> None:
    with st.container(gap=None):
        st.title(title, anchor=False)
        st.caption(question)


def plot(figure: Chart, key: str, **options: Any) -> Any:
    hidden = ["select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d"]
    # For Plotly's own camera button. shell/chart_downloads.html puts a menu for slides in its place.
    # With the default format, the button's tooltip would offer only a PNG.
    image = {"filename": "chart", "format": "svg"}
    config = {"displaylogo": False, "modeBarButtonsToRemove": hidden, "toImageButtonOptions": image}
    if is_phone():
        # A finger that drags across a chart means to scroll the page.
        figure = copy.copy(figure).update_layout(dragmode=False)
    with figure_of(figure) as checked:
        if not figure.is_square:
            return st.plotly_chart(checked, key=key, config=config, **options)
        # shell.html makes the container as tall as it is wide, so a narrow one leaves no blank below.
        with st.container(key=f"square_{key}", width=figure.layout["height"]):
            return st.plotly_chart(checked, height="stretch", key=key, config=config, **options)


def diameter_label(reach: Reach) -> str:
    if reach.diameter_lower_bound is None:
        return "∞"
    return f"{reach.diameter:,}" if reach.hops_exact else f"≥ {reach.diameter_lower_bound:,}"


def mean_hops_label(reach: Reach) -> str:
    return "–" if reach.mean_hops is None else f"{reach.mean_hops:.2f}"


def _rerun_everything() -> None:
    """A callback that returns makes the rerun a full one, whatever other callbacks ask for."""


def lazy_expander(
    label: str, key: str, draw: Callable[[], None], is_open: bool = False, icon: str | None = None
) -> None:
    """An expander whose contents are drawn only while it is open, which shortens a rerun."""
    # Streamlit forgets whether it is open when the page changes.
    opened: dict[str, bool] = st.session_state.setdefault("opened", {})
    opened[key] = st.session_state.get(key, opened.get(key, is_open))
    box = st.expander(label, opened[key], key=key, icon=icon, on_change=_rerun_everything)
    if box.open:
        with box:
            draw()


def unreachable_label(reach: Reach) -> str:
    return "–" if reach.unreachable_pairs is None else f"{reach.unreachable_pairs:,}"


def link(page: str, **parameters: str) -> str:
    """A full address, for a page other than the home page to show."""
    return urljoin(st.context.url or "/", f"./{page}?{urlencode(parameters)}")


def as_json(record: Any) -> dict[str, str]:
    """A dataclass as a component's data. The text also tells the component whether it has changed."""
    return {"json": to_json(record).decode()}


def component(name: str, beside: str) -> Callable[..., Any]:
    """Mounts the component whose .js file, and any .html and .css, lie beside that module."""
    paths = {kind: Path(beside).with_name(f"{name}.{kind}") for kind in ("html", "css", "js")}
    parts: dict[str, Any] = {
        kind: path.read_text("utf-8") for kind, path in paths.items() if path.exists()
    }

    def mount(**arguments: Any) -> Any:
        # Registered on each run, since the registry belongs to the server and not to the process.
        return st.components.v2.component(f"bsviz_{name}", **parts)(**arguments)

    return mount
