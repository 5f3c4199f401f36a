"""Shows the short likeness of the visitor's pattern that an experiment really runs on."""

import streamlit as st

from bsviz import wording
from bsviz.compute import summaries
from bsviz.figures import blocks
from bsviz.pattern import Pattern
from bsviz.ui import results, widgets


def caption(original: Pattern, small: Pattern) -> None:
    if small.seq_len == original.seq_len:
        st.caption(f"Your pattern as it is: {summaries.pattern_size(small)}.")
        return
    densities = [wording.percent(results.work(each).density) for each in (small, original)]
    st.caption(
        f"**Brought down** from {original.seq_len:,} to {summaries.pattern_size(small)}. It allows "
        f"{densities[0]} of the pairs, and yours {densities[1]}: a likeness, not the same pattern."
    )


def show(original: Pattern, small: Pattern, query: int | None = None) -> None:
    widgets.plot(blocks.toy_heatmap(small, query), "toy")
    caption(original, small)
