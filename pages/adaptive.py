"""Can a pattern that is chosen from the content do better than a fixed one?"""

import streamlit as st

from bsviz import wording
from bsviz.analysis.pooling import cell_size
from bsviz.bench import summaries
from bsviz.bench.records import DISTURBED
from bsviz.charts import quality as charts
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.quality import adaptive
from bsviz.quality.adaptive import MOST_CELLS, Comparison, Outcome
from bsviz.quality.selection import Budget, ChoiceCost
from bsviz.ui import widgets
from bsviz.ui.components import downloads, model_inputs, small_pattern
from bsviz.ui.shell import main
from bsviz.ui.state import button_jobs, derived, page_jobs, settings, workspace


def _notes(found: Comparison) -> None:
    methods = [each for each in found.outcomes if each is not found.yours]
    dense = [charts.method_label(each) for each in methods if each.is_dense]
    tokens = found.budget.seq_len
    if found.crop:
        st.info(str(found.crop), icon=":material/content_cut:")
    if found.yours is None:
        st.info(
            "Your pattern has no bar, because it was bidirectional in this run, and the model's "
            "head is causal. To compare it, run with **Causal** turned on in the sidebar."
        )
    if found.yours and found.yours.is_dense:
        st.info(
            f"**Your pattern is dense at this length.** In {wording.counted(tokens, 'token')} it "
            "allows every pair, so it loses nothing."
        )
    if found.per_row == 1:
        st.info(
            "Every method keeps each row's own block, on the diagonal. With 1 block per row, nothing "
            "is left to choose, and there is no room for a sink."
        )
    if found.per_row == 2:
        st.info(
            "With 2 blocks per row, a row's own block and the first block fill the row. So “Top-k "
            "and sink” has almost nothing left to choose."
        )
    if dense:
        st.info(
            f"With {wording.counted(found.per_row, 'block')} per row, these methods are dense at "
            f"this length, so they lose nothing: {', '.join(dense)}."
        )


def _scores(found: Comparison) -> None:
    outcomes = found.outcomes
    mass, change = st.columns(2, gap="large")
    with mass:
        widgets.plot(charts.adaptive_bars(outcomes, "mass_kept", "Attention mass kept"), "masses")
    with change:
        title = "Operator change"
        widgets.plot(charts.adaptive_bars(outcomes, "operator_change", title), "changes")
    budget, yours = outcomes[0].active_blocks, found.yours
    own_blocks = yours.active_blocks if yours else budget
    own = f", but yours has {own_blocks:,}" if own_blocks != budget else ""
    st.caption(
        "Blue is chosen from the content, green from dense attention's true weights, and grey is "
        "fixed. Each has "
        f"{wording.counted(budget, 'active block')}{own}. These bars do not count the cost "
        "of choosing. *Mass kept* is the share of dense attention's weights on allowed pairs. "
        "*Operator change* is how far the output moves, relative to its size; less is better."
    )
    st.caption(
        "A method can keep more mass and still change the output more, because the values matter "
        "too. The output changes little if the lost tokens have values like those of the kept ones."
    )
    st.caption(
        "- *Top-k*, like MoBA, scores each block by its mean query and mean key, and keeps each "
        "row's best blocks. In a causal pattern it uses the row's first query and not the mean, so "
        "that no later token helps to choose.\n"
        "- *Top-k and sink*, like NSA, spends one of the row's chosen blocks on the first block. "
        "That helps only if the first tokens are *sinks*, which get much of the weight. Made-up Q "
        "and K have no sinks.\n"
        "- *LSH* (locality-sensitive hashing), like the Reformer, draws some random directions. Each "
        "token joins the group of the direction that is nearest to its Q and K.\n"
        "- *k-means*, like the Routing Transformer, fits the groups to the tokens.\n"
        "- LSH and k-means sort the tokens by group, so they can beat the green bar, which leaves "
        "the tokens in their order. They also see the whole text, which a decoder could not."
    )


def _one(chosen: Outcome) -> None:
    pattern, is_sorted = chosen.selection.pattern, chosen.selection.is_sorted
    picture, words = st.columns([3, 2], gap="large")
    with picture:
        size = pattern.seq_len, cell_size(pattern.seq_len, MOST_CELLS)
        unit = "in sorted order" if is_sorted else "token"
        widgets.plot(charts.attention_map(chosen.weights, chosen.allowed, *size, unit), "selected")
    with words:
        st.markdown(f"It keeps **{wording.percent(chosen.mass_kept)}** of the attention mass.")
        if is_sorted:
            st.markdown(
                "With the tokens sorted by group, the pairs lie in "
                f"{wording.counted(chosen.active_blocks, 'block')}. In the text's order they touch "
                f"{chosen.blocks_in_text_order:,}. The sorted pattern's metadata holds the order "
                "in which it needs Q, K and V."
            )
        if st.button("Open in Design", key="open_adaptive", type="primary"):
            main.open_in_design(pattern)
        if is_sorted and st.button("Open it in the text's order", key="open_unsorted"):
            main.open_in_design(chosen.in_text_order)
        downloads.button(
            "Download this pattern", "save_adaptive", lambda: downloads.spec_file(pattern)
        )
        st.caption(
            "The methods here are simpler than the published ones. MoBA chooses for each query "
            "token; here a query block chooses as one. The Reformer and the Routing Transformer "
            "are trained for their grouping; here it is done afterwards, on the whole text."
        )


def show_result(found: Comparison) -> None:
    with st.container():
        _notes(found)
    _scores(found)
    by_name = {each.name: each for each in found.outcomes}
    _one(by_name[settings.select("Look at", "method", list(by_name), width=460)])


def _cost(cost: ChoiceCost, scored: Budget) -> None:
    """`scored` is the budget of the bars at the top of the page."""
    budget, choosing = cost.budget, cost.choosing.median_ms
    widgets.plot(charts.choice_cost_bars(cost), "choice_cost")
    if cost.choosing.disturbed:
        st.warning(DISTURBED)
    else:
        st.markdown(
            f"Choosing takes **{wording.percent(choosing / cost.total_ms)}** of the two calls' time. "
            f"Together they run at **{wording.ratio(cost.dense.median_ms / cost.total_ms)}** the "
            "speed of dense attention."
        )
    timed_share, scored_share = wording.percent(budget.share), wording.percent(scored.share)
    if timed_share != scored_share:
        st.markdown(
            f"These times are for **{timed_share}** of dense attention's blocks, but the mass kept "
            f"above is for **{scored_share}** of them. So the two figures describe different patterns."
        )
    st.caption(
        f"Measured on {widgets.plain(cost.device)}, with random Q, K and V of "
        f"{wording.counted(budget.seq_len, 'token')}, in blocks of {budget.block_size:,}, "
        f"{'causal' if budget.causal else 'bidirectional'}, and up to "
        f"{wording.counted(budget.per_row, 'block')} per row. {summaries.workload(cost.workload)}."
    )


def show_cost(pattern: Pattern, per_row: int, scored: Budget) -> None:
    """The times are for the pattern's own length, since the shortened one would be all overhead."""
    st.subheader("What does choosing cost?", anchor=False)
    words, result = st.columns([2, 3], gap="large")
    budget = Budget(pattern.seq_len, pattern.block_size, scored.causal, per_row)
    run = button_jobs.run("choice_cost", torch_jobs.measure_choice_cost, budget)
    with words:
        st.markdown(
            "Top-k has two steps. `bsviz.top_blocks` scores every pair of blocks, so its work still "
            "grows with the square of the length. `bsviz.selected_attention` reads only the chosen "
            "blocks, so its work grows with the length."
        )
        if st.button("Measure both", icon=":material/timer:", key="measure_choice"):
            run.start()
    with result:
        if found := run.latest():
            _cost(found.result, scored)
            if found.result.budget.seq_len < found.source.seq_len:
                st.caption(
                    f"The pattern has {found.source.seq_len:,} tokens, but dense attention of that "
                    "length would take too long to time here."
                )


PASSAGES, SHUFFLED, MODEL = SOURCES = ["Topics in passages", "Topics shuffled", "A model's head"]
pattern = workspace.pattern()
widgets.heading(
    "Adaptive",
    "A fixed pattern guesses where attention will fall. An adaptive pattern first looks at the "
    "queries and keys, Q and K.",
)
with st.container(horizontal=True, vertical_alignment="bottom"):
    source = settings.select(
        "Q and K from",
        "qk_source",
        SOURCES,
        help="With topics, each token has one of a few, and attends the tokens that share it.",
        width=200,
    )
    per_row = settings.number("Blocks per row", "per_row", 4, 1, 32, width=140)
    seed = settings.number("Seed", "adaptive_seed", 0, 0, 10**6, width=130)
small = derived.small(pattern, adaptive.TOKENS, adaptive.BLOCKS)
length_note = st.container()

if source != MODEL:
    with length_note:
        st.caption(
            "These Q and K are **made up**, so that tokens attend others of the same topic. That "
            "favours the adaptive methods. For a trained model, choose “A model's head”."
        )
        small_pattern.caption(pattern, small)
    compared = page_jobs.result(adaptive.on_clusters, small, per_row, seed, source == PASSAGES)
    show_result(compared)
    show_cost(pattern, per_row, compared.budget)
    st.stop()

queue = model_inputs.queue()
with st.container(horizontal=True, vertical_alignment="bottom"):
    name = model_inputs.model()
    layer = settings.number("Layer", "qk_layer", 3, 0, 999, width=130)
    head = settings.number("Head", "qk_head", 0, 0, 999, width=130)
    wanted = st.button("Run", type="primary", icon=":material/play_arrow:", key="choose")
text = model_inputs.text()
run = button_jobs.run(
    "selection", adaptive.on_model, small, per_row, seed, name, text, layer, head, queue=queue
)
if wanted:
    run.start()
found = run.latest()
with length_note:
    crop = found.result.crop if found and found.source == small else None
    model_inputs.length_caption(pattern, small, crop)
if found:
    st.caption(
        "Many trained heads put much of their weight on a few early tokens, the *sinks*. Top-k, "
        "LSH and k-means often miss them, and can then lose to a fixed pattern. The other tokens "
        "then get all the weight, so the output can change by more than its own size. Compare the "
        "two methods that keep the first block: “Top-k and sink” and “Window and sink”."
    )
    show_result(found.result)
    show_cost(pattern, per_row, found.result.budget)
else:
    st.info(
        "Press **Run** to take Q and K from that head as the model reads the text. The first run "
        "downloads the model, a few hundred MB.",
        icon=":material/menu_book:",
    )
