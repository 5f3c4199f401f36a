"""What does the pattern cost as the sequence grows?"""

import streamlit as st

from bsviz.analysis.cost import growth
from bsviz.analysis.cost.kv_cache import kept_keys
from bsviz.charts import cost
from bsviz.pattern import Pattern
from bsviz.ui import widgets
from bsviz.ui.components.model_size import KV_CACHE_HELP, cache_size, model_size
from bsviz.ui.state import derived, page_jobs, workspace


def show_verdict(pattern: Pattern) -> None:
    found = growth.verdict(pattern)
    if found is None:
        st.info("An explicit mask has one length, so nothing can be said of its growth.")
        return
    kept = "rules and the documents' lengths" if pattern.documents else "rules"
    text = f"**Verdict: {found.order}**, if the {kept} stay as they are. {found.reason}"
    scaled = growth.scaled_order(pattern)
    if pattern.documents and (inside := growth.verdict(pattern.replace(documents=None))):
        scaled = inside.order
        text += f" In the length of one document it is **{scaled}**."
    elif scaled not in (None, found.order):
        text += f" The preset itself rescales with the length, and then it is **{scaled}**."
    worst = max(found.order, scaled or found.order)
    (st.warning if worst == growth.Order.QUADRATIC else st.success)(
        text, icon=":material/trending_up:"
    )


def show_length(pattern: Pattern) -> None:
    curves = page_jobs.result(growth.growth, pattern)
    widgets.plot(cost.growth_curves(curves, pattern), "growth")
    st.caption(
        "Every point is an exact count for one head. *Block pairs* include the masked pairs of active "
        "blocks. The line n·k·b shows linear growth: each of n queries attends k blocks of b keys, "
        "where k is the mean number of blocks per row at the current length. A curve that ends "
        "parallel to this line is linear too."
    )


def show_waste(pattern: Pattern) -> None:
    st.subheader("Waste", anchor=False)
    st.caption(
        "The same allowed pairs, cut into blocks of each size. Small blocks waste less, but a GPU "
        "runs them more slowly unless they join into larger tiles. The Speed page measures that."
    )
    pairs = page_jobs.result(growth.pairs_by_block_size, pattern)
    allowed = derived.work(pattern).allowed_pairs
    widgets.plot(cost.waste_bars(pairs, allowed, pattern.block_size), "waste")


def show_cache(pattern: Pattern) -> None:
    st.subheader("Keys that a decoder must keep", anchor=False)
    if not pattern.causal:
        st.info("Only a causal pattern is decoded token by token. Turn on **Causal** to see this.")
        return
    st.caption(f"{KV_CACHE_HELP} With grouped queries, give the number of key heads.")
    kept = page_jobs.result(kept_keys, pattern)
    widgets.plot(cost.kept_keys_curve(kept), "kept")
    layers, heads, *sizes = model_size("cache", 32, 8)
    with st.container(horizontal=True):
        st.metric("Peak keys", f"{kept.peak:,}", help="For one head of one layer.")
        st.metric("Peak cache", cache_size(kept.peak * layers * heads, *sizes))
        st.metric("Keeping every key", cache_size(pattern.seq_len * layers * heads, *sizes))


pattern = workspace.pattern()
widgets.heading(
    "Cost", "A pattern can look sparse at one length and still grow as fast as dense attention."
)
show_verdict(pattern)
show_length(pattern)

waste, cache = st.columns(2, gap="large")
with waste:
    show_waste(pattern)
with cache:
    show_cache(pattern)
