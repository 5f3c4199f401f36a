"""The block heatmap, and beside it the tokens of the block that the visitor picks."""

import streamlit as st

from bsviz import wording
from bsviz.analysis.owners import block_detail
from bsviz.analysis.pooling import cell_size
from bsviz.figures import blocks
from bsviz.pattern import Pattern
from bsviz.ui import results, widgets

_KEYS = ("zoom_query", "zoom_key")


def _chosen(pattern: Pattern) -> tuple[int, int]:
    query, key = (
        min(st.session_state.get(key, pattern.blocks // 2), pattern.blocks - 1) for key in _KEYS
    )
    return query, key


def _pick() -> None:
    for point in st.session_state.heatmap.selection.points[:1]:
        st.session_state.update(zip(_KEYS, (int(point["y"]), int(point["x"])), strict=True))


def heatmap(pattern: Pattern) -> None:
    figure = blocks.block_heatmap(pattern, results.owners(pattern), _chosen(pattern))
    with st.empty():
        if (size := cell_size(pattern.blocks, blocks.MOST_PIXELS)) > 1:
            st.markdown(
                f"A pixel stands for {size}×{size} blocks; the paler it is, the fewer are on."
            )
    widgets.plot(figure, "heatmap", on_select=_pick, selection_mode="points")


def tokens(pattern: Pattern) -> None:
    st.subheader("Inside one block", anchor=False)
    clickable = blocks.is_clickable(results.owners(pattern))
    st.caption("Click a coloured block, or name one here." if clickable else "Name a block here.")
    chosen = _chosen(pattern)
    with st.container(horizontal=True, wrap=False):
        for label, key, value in zip(("Query block", "Key block"), _KEYS, chosen, strict=True):
            st.session_state[key] = value
            st.number_input(label, min_value=0, key=key, persist_state="session")
    detail = block_detail(pattern, *chosen)
    allowed, area = detail.allowed_pairs, pattern.block_size**2
    if allowed == 0:
        st.markdown("**Empty:** no pair is allowed, so a kernel can skip it.")
    elif allowed == area:
        st.markdown(f"**Full:** it allows all of its {wording.counted(area, 'pair')}.")
    else:
        st.markdown(f"**Partial:** {allowed:,} of its {area:,} pairs are allowed.")
    widgets.plot(blocks.token_heatmap(pattern, detail), "tokens")
