"""Is the kernel right? One row of attention, with and without the classic bugs."""

import streamlit as st

from bsviz.quality.mistakes import BLOCKS, TOKENS, toy_pattern
from bsviz.ui import mistakes_view, results, small_pattern, state, waiting, widgets

pattern = state.pattern()
widgets.heading(
    "Mistakes",
    "A sparse kernel can look fine and be wrong. Follow one query, then put in a classic bug.",
)
toy = toy_pattern(results.small(pattern, TOKENS, BLOCKS))
controls, picture = st.columns(2, gap="large")
with controls:
    usual = toy.seq_len * 3 // 4
    query = widgets.index_input("Query token", "toy_query", toy.seq_len, usual, width=170)
    faults = mistakes_view.switches()
lab = waiting.result("lab", "bsviz.quality.mistakes:run_lab", toy, query, faults)
with picture:
    small_pattern.show(pattern, lab.pattern, query)

mistakes_view.unfolded(lab, faults)
checks, future = st.columns(2, gap="large")
with checks:
    mistakes_view.checks(lab, faults)
with future:
    mistakes_view.future(lab, faults)
mistakes_view.orders(lab)
