"""Which blocks of keys may each block of queries attend?"""

import streamlit as st

from bsviz.ui import live_figures, shell, state, widgets, zoom

pattern = state.pattern()
widgets.heading(
    "Design",
    "Block-sparse attention cuts the grid of queries and keys into blocks, and computes only the "
    "coloured ones. The rules in the sidebar choose which.",
)
if "place" not in st.session_state:
    label = "New to this? Start with the course."
    st.page_link(shell.page_path("learn"), label=f":primary[{label}]", icon=":material/school:")

*counts, diameter = (column.container(border=True) for column in st.columns(4))
live_figures.counts(pattern, counts)
diameter_place = diameter.empty()
live_figures.warnings(pattern)

overview, detail = st.columns([3, 2], gap="large")
with overview:
    zoom.heatmap(pattern)
with detail:
    zoom.tokens(pattern)

# Last, since a large pattern's diameter takes a while.
with diameter_place:
    live_figures.diameter(pattern)
