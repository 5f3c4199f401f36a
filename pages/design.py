"""Which blocks of keys may each block of queries attend?"""

import streamlit as st

from bsviz import wording
from bsviz.ui import results, state, widgets, zoom

pattern = state.pattern()
work = results.work(pattern)
widgets.heading(
    "Design",
    "Block-sparse attention cuts the grid of queries and keys into blocks, and computes only the "
    "coloured ones. The rules in the sidebar choose which.",
)

blocks, fraction, pairs, diameter = (column.container(border=True) for column in st.columns(4))
blocks.metric(
    "Active blocks",
    wording.compact(work.active_blocks),
    help=f"Blocks that hold an allowed pair. {work.partial_blocks:,} of them are partial: "
    "only some of their pairs are allowed.",
)
fraction.metric(
    "Block fraction",
    wording.percent(work.block_fraction),
    help=f"Active blocks as a share of the {work.dense_blocks:,} that dense attention needs."
    + (" Under causality that is only the lower triangle." if pattern.causal else ""),
)
pairs.metric(
    "Allowed pairs",
    wording.compact(work.allowed_pairs),
    help=f"{work.allowed_pairs:,} pairs of a query and a key token, which is "
    f"{wording.percent(work.density)} of dense attention's {work.dense_pairs:,}.",
)
diameter_place = diameter.empty()
with st.container():
    for warning in results.warnings(pattern):
        st.warning(widgets.plain(warning), icon=":material/warning:")

overview, detail = st.columns([3, 2], gap="large")
with overview:
    zoom.heatmap(pattern)
with detail:
    zoom.tokens(pattern)

# Last, since a large pattern's diameter takes a while.
with diameter_place:
    reach = results.hops(pattern).reach
    st.metric("Diameter", widgets.diameter_label(reach), help=widgets.DIAMETER_HELP)
