"""What does the pattern do to a real language model?"""

import html

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from bsviz import wording
from bsviz.analysis.work.warnings import warnings_with_places
from bsviz.bench.records import BACKEND_TITLES
from bsviz.charts import quality as charts
from bsviz.charts import style
from bsviz.charts.writing import cache_sizes
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.quality import records
from bsviz.quality.records import Quality
from bsviz.quality.writing_records import TEMPERATURE, TOP_K, Continuation, Writing
from bsviz.ui import widgets
from bsviz.ui.components import model_inputs
from bsviz.ui.state import button_jobs, derived, page_jobs, settings, workspace

MOST_BLOCKS = 64
LENGTHS = (256, 512, 1024, 2048)
READ, WRITE = TASKS = ("Read a text", "Write text")
NEW_TOKENS = (32, 64, 128, 256)

_MOST_WARNINGS = 4
_PROMPT_CHARACTERS = 140
_PERPLEXITY_HELP = (
    "How surprised the model is by the text: as if it chose each token among this many equally "
    "likely ones. Lower is better."
)


def longest_input(name: str, notice: DeltaGenerator) -> int:
    """Offers the lengths that the model has. Another model's limit is only known once it is loaded."""
    limit = records.MODEL_TOKENS.get(name, max(LENGTHS))
    lengths = [length for length in LENGTHS if length <= limit]
    asked = settings.chosen("model_tokens", LENGTHS, LENGTHS[1])
    chosen = settings.select(
        "At most",
        "model_tokens",
        lengths,
        min(asked, lengths[-1]),
        format_func="{:,} tokens".format,
        width=160,
    )
    if asked > limit:
        notice.info(
            f"{widgets.plain(name)} reads at most {limit:,} tokens, so the length was lowered from "
            f"{asked:,}."
        )
    return chosen


def show_warnings(texts: list[str]) -> None:
    with st.container():
        for text in texts[:_MOST_WARNINGS]:
            st.warning(widgets.plain(text), icon=":material/warning:")
        if len(texts) > _MOST_WARNINGS:
            st.caption(f"Only {_MOST_WARNINGS} of the {len(texts):,} warnings are shown.")
        if texts:
            st.caption("Warnings count tokens in the pattern that runs, after any scaling.")


def show_result(found: Quality) -> None:
    with st.container():
        if found.crop:
            st.info(str(found.crop), icon=":material/content_cut:")
        if found.is_dense:
            st.info(
                f"**The pattern is dense at this length.** In {len(found.words):,} tokens it allows "
                "every pair that the stock model uses, so the two runs differ only by rounding. "
                "Use more tokens or a sparser pattern.",
                icon=":material/info:",
            )
    show_warnings(found.warnings)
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
        + f" At this length the pattern allows {wording.percent(float(found.density.mean()))} of "
        "the causal pairs. With a dense pattern, bsviz gives the stock model's logits to within "
        f"{wording.error(found.logit_difference)}. The model was trained dense; one trained with the "
        "pattern may lose less."
    )
    st.subheader("Loss along the text", anchor=False)
    widgets.plot(charts.loss_along_text(found), "losses")
    smoothed = wording.counted(min(charts.SMOOTHED_TOKENS, len(found.dense_loss)), "token")
    st.caption(f"{widgets.LOSS_HELP} Each point is the mean of up to {smoothed} ending there.")
    _attention(found)
    _sink(found)


def _attention(found: Quality) -> None:
    st.subheader("Where the model really looks", anchor=False)
    picture, grid = st.columns(2, gap="large")
    with grid:
        widgets.plot(charts.by_layer_and_head(found.mass_kept, "Mass kept"), "mass")
        layers, heads = found.mass_kept.shape
        least = found.head_that_keeps_least
        first_layer, first_head = least or (0, 0)
        with st.container(horizontal=True):
            layer = settings.number("Layer", "map_layer", first_layer, 0, layers - 1, width=140)
            head = settings.number("Head", "map_head", first_head, 0, heads - 1, width=140)
        st.markdown(
            f"This head keeps **{wording.percent(float(found.mass_kept[layer, head]))}**. "
            f"Layer {least[0]}, head {least[1]} keeps the least."
            if least
            else "Every head keeps all of its attention, because no pair is masked."
        )
        st.caption("The map is the dense model's attention, on a log scale of three decades.")
    with picture:
        maps = found.maps[layer, head], found.allowed[layer, head] / 255
        widgets.plot(charts.attention_map(*maps, len(found.words), found.tokens_per_cell), "map")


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
        widgets.plot(charts.perplexity_bars(found.perplexities), "sinks")
        if not found.first_block_matters:
            st.caption(
                "Only the later rows lose the first key block, and no such row of this pattern "
                "attends it. So that bar repeats the pattern's own."
            )
    with grid:
        widgets.plot(charts.by_layer_and_head(found.first_token_mass, "On token 0"), "sink_mass")


def _passage(found: Writing, run: Continuation, count: int, colour: str) -> str:
    """The end of the prompt and the first `count` new tokens, as HTML."""
    prompt = found.prompt[-_PROMPT_CHARACTERS:]
    if prompt != found.prompt:
        prompt = "… " + prompt.split(" ", 1)[-1]
    shared = min(count, found.shared_tokens)
    common, own = (
        html.escape("".join(part)) for part in (run.pieces[:shared], run.pieces[shared:count])
    )
    return (
        '<div style="white-space: pre-wrap; overflow-wrap: anywhere; line-height: 1.7">'
        f'<span style="opacity: 0.6">{html.escape(prompt)}</span>{common}'
        f'<span style="background: {style.translucent(colour, 0.25)}">{own}</span></div>'
    )


def _peak(found: Writing, step: int) -> str:
    """A sentence if the sparse cache has been larger, since a machine needs memory for the peak."""
    sparse, dense = (run.cache_bytes[: step + 1] for run in (found.sparse, found.dense))
    if sparse.max() == sparse[-1]:
        return ""
    return (
        f" But its peak was at least {wording.byte_size(int(sparse.max()))}, which is "
        f"**{wording.percent(sparse.max() / dense.max())}** of the dense peak. The run knows all "
        "later queries up to the pattern's end, so a longer text can need keys that it has dropped."
    )


def show_writing(found: Writing) -> None:
    show_warnings(found.warnings)
    total = count = len(found.dense.ids)
    if total > 1:
        count = st.slider("Tokens written", 1, total, total, key=f"written_of_{total}")
    step = found.step_that_wrote(count)
    dense_bytes, sparse_bytes = (int(run.cache_bytes[step]) for run in (found.dense, found.sparse))
    sides = ("dense", found.dense, style.GREY), ("sparse", found.sparse, style.BLUE)
    for column, (name, run, colour) in zip(st.columns(2, border=True), sides, strict=True):
        column.metric(f"KV cache, {name}", wording.byte_size(int(run.cache_bytes[step])))
        column.html(_passage(found, run, count, colour))
    parting = (
        "The two texts are the same."
        if found.shared_tokens == total
        else f"The texts differ from new token {found.shared_tokens + 1} on, which is shaded."
    )
    prompt = wording.counted(found.prompt_tokens, "token")
    st.caption(
        f"The faint text is the end of the prompt, which has {prompt}. Both runs sample among the "
        f"{TOP_K} likeliest tokens at temperature {TEMPERATURE}, with the same random numbers. "
        + parting
    )
    st.subheader("The cache as it goes", anchor=False)
    share = wording.percent(sparse_bytes / dense_bytes) if sparse_bytes < dense_bytes else None
    st.markdown(
        "A decoder keeps the key and value of each token that it has read. The sparse run drops a key "
        "once no later query can attend it, and uses that room for new keys. "
        "At this token its cache is "
        + (f"**{share}** of the dense one." if share else "no smaller than the dense one.")
        + _peak(found, step)
    )
    widgets.plot(cache_sizes(found, step), "cache")
    ran = f"{BACKEND_TITLES[found.backend]}: {found.device}"
    st.caption(
        widgets.plain(f"{found.model}, float32. {ran}.")
        + " The sizes are those of the cached tensors after each step. Dropping keys does not change "
        "the result: one pass over the sparse text, with the pattern and no cache, gives the same "
        f"logits to within {wording.error(found.logit_difference)}."
    )


widgets.heading(
    "Model", "Put your pattern into a pretrained language model, and let it read or write a text."
)
task = settings.view("Task", "model_task", TASKS)
queue = model_inputs.queue()
controls, length_note = st.container(horizontal=True, vertical_alignment="bottom"), st.container()
with controls:
    name = model_inputs.model()
    kind = settings.select(
        "Attention pattern", "attend_by", ["Your pattern", "Your stack"], width=160
    )
    longest = longest_input(name, length_note)
    if task == WRITE:
        new_tokens = settings.select(
            "New tokens", "new_tokens", NEW_TOKENS, NEW_TOKENS[1], width=110
        )
    original = workspace.pattern() if kind == "Your pattern" else workspace.stack()
    patterns = [original] if isinstance(original, Pattern) else original.distinct
    looks_ahead = not all(each.causal for each in patterns)
    wanted = st.button(
        "Run", type="primary", icon=":material/play_arrow:", key="read", disabled=looks_ahead
    )
if not isinstance(original, Pattern) and not original.is_fixed:
    st.info(
        "Your stack is a model with layers that no fixed pattern describes, so it cannot run here. "
        "Choose another on the Stack page."
    )
    st.stop()
source = derived.small(original, longest, MOST_BLOCKS)
text = model_inputs.text()

if looks_ahead:
    with length_note:
        model_inputs.length_caption(original, source, None)
    mend = (
        "Turn on **Causal** in the sidebar."
        if isinstance(original, Pattern)
        else "On the Stack page, choose a causal preset or replace its bidirectional patterns."
    )
    st.info(
        f"{kind} is not causal, so the model would read the tokens that it is to predict. {mend}"
    )
    st.stop()
if task == WRITE:
    writing = button_jobs.run(
        "writing", torch_jobs.write_text, source, name, text, new_tokens, queue=queue
    )
    if wanted:
        writing.start()
    with length_note:
        model_inputs.length_caption(original, source, None)
    if written := writing.latest():
        show_writing(written.result)
    else:
        show_warnings(page_jobs.result(warnings_with_places, source))
        st.info(
            "Press **Run** to let the model continue the text, dense beside sparse, and to see what "
            "each must keep in its KV cache. With the StreamingLLM preset, the cache stops growing.",
            icon=":material/edit_note:",
        )
    st.stop()
run = button_jobs.run("quality", torch_jobs.measure_quality, source, name, text, queue=queue)
if wanted:
    run.start()
found = run.latest()
with length_note:
    crop = found.result.crop if found and found.source == source else None
    model_inputs.length_caption(original, source, crop)
if found:
    show_result(found.result)
else:
    show_warnings(page_jobs.result(warnings_with_places, source))
    st.info(
        "Press **Run** to compare perplexity with the dense model's, see its real attention under your "
        "pattern, and take its sink away. The first run downloads the model, a few hundred MB.",
        icon=":material/menu_book:",
    )
