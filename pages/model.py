"""What does the pattern do to a real language model?"""

import streamlit as st

from bsviz.pattern import Pattern
from bsviz.ui import model_view, results, running, small_pattern, state, widgets

widgets.heading(
    "Model", "Put your pattern into a pretrained language model, and let it read a text."
)
queue = model_view.queue()
with st.container(horizontal=True, vertical_alignment="bottom"):
    name = model_view.model()
    kind = st.selectbox(
        "Attend by",
        ["Your pattern", "Your stack"],
        key="attend_by",
        persist_state="session",
        width=160,
    )
    longest = st.selectbox(
        "At most",
        model_view.LENGTHS,
        1,
        "{:,} tokens".format,
        key="model_tokens",
        persist_state="session",
        width=160,
    )
    original = state.pattern() if kind == "Your pattern" else state.stack()
    patterns = [original] if isinstance(original, Pattern) else original.distinct
    looks_ahead = not all(each.causal for each in patterns)
    wanted = st.button(
        "Run", type="primary", icon=":material/play_arrow:", key="read", disabled=looks_ahead
    )
source = results.small(original, longest, model_view.MOST_BLOCKS)
with st.container():
    if isinstance(original, Pattern) and isinstance(source, Pattern):
        small_pattern.caption(original, source)
    elif source.seq_len < original.seq_len:
        st.caption(
            f"Each pattern is **brought down** from {original.seq_len:,} to {longest:,} tokens."
        )
text = model_view.text()

if looks_ahead:
    mend = (
        "Turn on **Causal** in the sidebar."
        if isinstance(original, Pattern)
        else "On the Stack page, choose a causal preset or replace its bidirectional patterns."
    )
    st.info(
        f"{kind} is not causal, so the model would read the tokens that it is to predict. {mend}"
    )
    st.stop()
if wanted:
    running.start(
        "quality", "bsviz.quality.language:measure_quality", source, name, text, queue=queue
    )
if found := running.latest("quality", source, name, text):
    model_view.show(found[1])
else:
    st.info(
        "Press **Run** to compare perplexity with the dense model's, see its real attention under your "
        "pattern, and take its sink away. The first run downloads the model, a few hundred MB.",
        icon=":material/menu_book:",
    )
