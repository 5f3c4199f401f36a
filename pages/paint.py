"""Add and remove blocks by hand, on top of the rules."""

import streamlit as st

from bsviz.ui import live_figures, painter, state, widgets

widgets.heading("Paint", "Click or drag to add blocks. Start on a coloured one to remove them.")


# A fragment, so that a stroke does not wait for the sidebar.
@st.fragment
def studio() -> None:
    pattern = state.pattern()
    canvas, side = st.columns([3, 1], gap="medium")
    with side:
        live_figures.counts(pattern, [st.container(border=True) for _ in range(3)])
        diameter = st.container(border=True)
        st.caption(
            "**Keyboard:** arrows move, Space paints, Shift+arrow carries a block's state along, "
            "Ctrl+Z and Ctrl+Y undo and redo, + and − zoom. **Mouse:** Ctrl+wheel zooms, and the "
            "right button pans. Paler blocks are partial."
        )
    with canvas:
        if pattern.blocks <= painter.MAX_BLOCKS:
            painter.show()
        else:
            st.info(
                f"Painting takes up to {painter.MAX_BLOCKS:,} blocks a side; use larger blocks."
            )
        live_figures.warnings(pattern)
    with diameter:
        live_figures.diameter(pattern, wait=False)


studio()
