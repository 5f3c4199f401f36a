"""How far does information travel in a given number of layers?"""

import streamlit as st

from bsviz import wording
from bsviz.analysis.reach import MAX_EXACT_TOKENS
from bsviz.figures.hops import hop_heatmap, hop_histogram
from bsviz.ui import results, state, widgets

pattern = state.pattern()
widgets.heading(
    "Reach",
    "A layer carries information one hop, from a key to a query that attends it. "
    "How many layers until one token can know another?",
)
with st.container():
    hops = results.hops(pattern)
reach = hops.reach

diameter, mean, unreachable = st.columns(3)
diameter.metric("Diameter", widgets.diameter_label(reach), help=widgets.DIAMETER_HELP, border=True)
mean.metric(
    "Mean hops",
    "–" if reach.mean_hops is None else f"{reach.mean_hops:.2f}",
    help="The average over all pairs of different tokens that have a path.",
    border=True,
)
unreachable.metric(
    "Unreachable pairs",
    "–" if reach.unreachable_pairs is None else wording.compact(reach.unreachable_pairs),
    help="Pairs that dense attention joins, but no number of these layers does.",
    border=True,
)
if not reach.hops_exact:
    st.info(
        f"This pattern splits its blocks and is longer than {MAX_EXACT_TOKENS:,} tokens, so hops "
        "are counted between blocks. They are **lower bounds**: a token may need more.",
        icon=":material/info:",
    )

layers = max(1, hops.most_hops)
if layers > 1:
    layers = st.slider("Layers", 1, layers, layers, help="Grey out the pairs that need more.")
if reach.hops_exact:
    st.markdown(
        f"After **{wording.counted(layers, 'layer')}**, "
        f"**{wording.percent(hops.share_within(layers))}** of the pairs that dense attention allows "
        "are joined."
    )

heatmap, histogram = st.columns([3, 2], gap="large")
with heatmap:
    widgets.plot(hop_heatmap(hops, pattern.seq_len, layers), "hop_heatmap")
    if hops.pooled:
        side = hops.tokens_per_cell
        st.caption(f"A cell stands for {side:,} × {side:,} tokens, and shows its worst pair.")
if reach.hops_exact:
    with histogram:
        widgets.plot(hop_histogram(hops, layers), "hop_histogram")
