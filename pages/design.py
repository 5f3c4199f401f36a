"""Which blocks of keys may each block of queries attend?"""

import streamlit as st

from bsviz import wording
from bsviz.charts import overview
from bsviz.pattern import Pattern
from bsviz.ui import widgets
from bsviz.ui.components import grid, live_metrics, prediction
from bsviz.ui.shell import live, main
from bsviz.ui.state import derived, settings

_KEYS = ("zoom_query", "zoom_key")


def _chosen(pattern: Pattern) -> tuple[int, int]:
    query, key = (settings.get(key, pattern.blocks // 2) for key in _KEYS)
    return min(max(query, 0), pattern.blocks - 1), min(max(key, 0), pattern.blocks - 1)


def _pick(query: int, key: int) -> None:
    for name, index in zip(_KEYS, (query, key), strict=True):
        settings.put(name, index)


def show_heatmap(pattern: Pattern) -> None:
    grid.of_blocks(pattern, "heatmap", _chosen(pattern), _pick)


def show_tokens(pattern: Pattern) -> None:
    st.subheader("Inside one block", anchor=False)
    st.caption("Click a block, or name one here.")
    chosen = _chosen(pattern)
    with st.container(horizontal=True, wrap=False):
        for label, key, value in zip(("Query block", "Key block"), _KEYS, chosen, strict=True):
            settings.number(label, key, value, 0, pattern.blocks - 1)
    detail = derived.of(overview.token_grid, pattern, *chosen)
    allowed, area = detail.allowed, pattern.block_size**2
    if allowed == 0:
        st.markdown("**Empty:** no pair is allowed, so a kernel can skip it.")
    elif allowed == area:
        st.markdown(f"**Full:** it allows all of its {wording.counted(area, 'pair')}.")
    else:
        st.markdown(f"**Partial:** {allowed:,} of its {area:,} pairs are allowed.")
    grid.of_tokens(pattern, detail, "tokens")


widgets.heading(
    "Design",
    "Block-sparse attention cuts the grid of queries and keys into blocks, and computes only the "
    "coloured ones. The rules in the sidebar choose which.",
)
if "place" not in st.session_state:
    label = "New to this? Start with the course."
    st.page_link(main.page_path("learn"), label=f":primary[{label}]", icon=":material/school:")


def content(pattern: Pattern) -> None:
    *counts, diameter_place = st.columns(4, border=True)
    live_metrics.counts(pattern, counts)
    prediction_place = st.container()
    live_metrics.warnings(pattern)

    overview, detail = st.columns([3, 2], gap="large")
    with overview:
        show_heatmap(pattern)
    with detail:
        show_tokens(pattern)

    # These come last, since they take a while for a large pattern.
    with prediction_place:
        prediction.live_metric(pattern)
    with diameter_place:
        live_metrics.diameter(pattern)


live.show(content, lambda pattern: derived.reach_is_quick(pattern) and prediction.is_quick(pattern))
