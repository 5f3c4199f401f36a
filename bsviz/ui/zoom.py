"""The block heatmap, and beside it the tokens of the block that the visitor picks."""

import streamlit as st

from bsviz import wording
from bsviz.analysis.owners import block_detail
from bsviz.pattern import Pattern
from bsviz.ui import grid, widgets

_KEYS = ("zoom_query", "zoom_key")


def _chosen(pattern: Pattern) -> tuple[int, int]:
    query, key = (
        min(st.session_state.get(key, pattern.blocks // 2), pattern.blocks - 1) for key in _KEYS
    )
    return query, key


def _pick(query: int, key: int) -> None:
    st.session_state.update(zip(_KEYS, (query, key), strict=True))


def heatmap(pattern: Pattern) -> None:
    grid.of_blocks(pattern, "heatmap", _chosen(pattern), _pick)


def tokens(pattern: Pattern) -> None:
    st.subheader("Inside one block", anchor=False)
    st.caption("Click a block, or name one here.")
    chosen = _chosen(pattern)
    with st.container(horizontal=True, wrap=False):
        for label, key, value in zip(("Query block", "Key block"), _KEYS, chosen, strict=True):
            widgets.index_input(label, key, pattern.blocks, value)
    detail = block_detail(pattern, *chosen)
    allowed, area = detail.allowed_pairs, pattern.block_size**2
    if allowed == 0:
        st.markdown("**Empty:** no pair is allowed, so a kernel can skip it.")
    elif allowed == area:
        st.markdown(f"**Full:** it allows all of its {wording.counted(area, 'pair')}.")
    else:
        st.markdown(f"**Partial:** {allowed:,} of its {area:,} pairs are allowed.")
    grid.of_tokens(pattern, detail, "tokens")
