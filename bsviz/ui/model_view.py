"""The choice of a pretrained model and a text, and what a pattern did to them."""

import numpy as np
import streamlit as st

from bsviz import wording
from bsviz.compute.records import BACKEND_TITLES
from bsviz.figures import quality as figures
from bsviz.jobs.desk import Queue
from bsviz.quality import records
from bsviz.quality.records import Quality
from bsviz.ui import running, widgets

LENGTHS = (256, 512, 1024, 2048)
MOST_BLOCKS, _LONGEST_TEXT = 64, 30_000
_PERPLEXITY_HELP = (
    "How surprised the model is by the text: as if it chose each token among this many equally "
    "likely ones. Lower is better."
)


def queue() -> Queue:
    with st.container():
        return Queue.DEVICE if running.machine().has_gpu else Queue.LONG


def model() -> str:
    offered = records.offered_models()
    if not offered:
        st.info("The host offers no language model here.")
        st.stop()
    return st.selectbox("Model", offered, key="model", persist_state="session", width=290)


def text() -> str:
    with st.expander("The text"):
        own = st.text_area(
            "Your own text, or nothing for the sample",
            placeholder=records.sample_text()[:420] + "…",
            max_chars=_LONGEST_TEXT,
            key="text",
            persist_state="session",
            height=140,
        )
    return own if own.strip() else records.sample_text()


def show(found: Quality) -> None:
    dense, sparse, kept = st.columns(3)
    dense.metric(
        "Perplexity, dense",
        wording.perplexity(found.dense_perplexity),
        help=_PERPLEXITY_HELP,
        border=True,
    )
    sparse.metric("Perplexity, sparse", wording.perplexity(found.sparse_perplexity), border=True)
    kept.metric(
        "Attention mass kept",
        wording.percent(float(found.mass_kept.mean())),
        help="The share of the dense model's attention weights that falls on allowed pairs.",
        border=True,
    )
    ran = f"{BACKEND_TITLES[found.backend]}: {found.device}"
    st.caption(
        widgets.plain(f"{found.model}, {len(found.words):,} tokens, float32. {ran}.")
        + " With a dense pattern, bsviz gives the stock model's logits to within "
        f"{wording.error(found.logit_difference)}. The model was trained dense; one trained with the "
        "pattern may lose less."
    )
    st.subheader("Loss along the text", anchor=False)
    widgets.plot(figures.loss_along_text(found), "losses")
    st.caption(
        f"{widgets.LOSS_HELP} Each point is the mean of up to {figures.SMOOTHED_TOKENS} tokens that "
        "end there."
    )
    _attention(found)
    _sink(found)


def _attention(found: Quality) -> None:
    st.subheader("Where the model really looks", anchor=False)
    picture, grid = st.columns(2, gap="large")
    with grid:
        widgets.plot(figures.by_layer_and_head(found.mass_kept, "Mass kept"), "mass")
        layers, heads = found.mass_kept.shape
        worst = np.unravel_index(found.mass_kept.argmin(), (layers, heads))
        with st.container(horizontal=True):
            layer = widgets.index_input("Layer", "map_layer", layers, int(worst[0]), width=140)
            head = widgets.index_input("Head", "map_head", heads, int(worst[1]), width=140)
        st.markdown(
            f"This head keeps **{wording.percent(float(found.mass_kept[layer, head]))}**. "
            f"Layer {worst[0]}, head {worst[1]} keeps the least."
        )
        st.caption("The map is the dense model's attention, on a log scale of three decades.")
    with picture:
        maps = found.maps[layer, head], found.allowed[layer, head] / 255
        widgets.plot(figures.attention_map(*maps, len(found.words), found.tokens_per_cell), "map")


def _sink(found: Quality) -> None:
    st.subheader("The sink", anchor=False)
    st.markdown(
        "A softmax must put its weight somewhere, so many heads learn to park it on the first token, "
        "the *sink*. Here that one token draws "
        f"**{wording.percent(float(found.first_token_mass.mean()))}** of all attention. Hide it, "
        "and the weight spills onto tokens that the head meant to ignore."
    )
    bars, grid = st.columns(2, gap="large")
    with bars:
        widgets.plot(figures.perplexity_bars(found.perplexities), "sinks")
    with grid:
        widgets.plot(figures.by_layer_and_head(found.first_token_mass, "On token 0"), "sink_mass")
