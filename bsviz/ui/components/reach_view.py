"""What the Reach and Stack pages both show: metrics, coverage, a receptive field and a path."""

import streamlit as st

from bsviz import wording
from bsviz.analysis.reach.gaps import Gap
from bsviz.analysis.reach.graph import MAX_EXACT_TOKENS
from bsviz.analysis.reach.hop_map import HopMap
from bsviz.analysis.reach.trace import Path, receptive_field, shortest_path
from bsviz.charts import hops as hop_charts
from bsviz.charts import paths
from bsviz.pattern import Pattern, Stack
from bsviz.ui import widgets
from bsviz.ui.state import page_jobs, settings

COVERAGE, FIELD, PATH = VIEWS = ["Coverage", "Receptive field", "Shortest path"]
_MOST_LISTED_HOPS = 16


def metrics(hops: HopMap, diameter_title: str = "Diameter", depth: int | None = None) -> None:
    """`depth` is a real model's number of layers. Give it only if some path needs more."""
    reach, (diameter, mean, unreachable) = hops.reach, st.columns(3)
    label = widgets.diameter_label(reach)
    diameter.metric(diameter_title, label, help=widgets.DIAMETER_HELP, border=True)
    mean.metric(
        "Mean hops",
        widgets.mean_hops_label(reach),
        help="The layers that a pair of different tokens needs on average, if it has a path.",
        border=True,
    )
    count = "–" if reach.unreachable_pairs is None else wording.compact(reach.unreachable_pairs)
    title, layers = "Unreachable pairs", "no number of these layers does"
    if depth:
        count = ("" if reach.hops_exact else "≥ ") + wording.compact(hops.pairs_beyond(depth))
        title, layers = f"{title} in {wording.counted(depth, 'layer')}", "this model does not"
    meaning = f"Pairs that dense attention joins, but {layers}."
    unreachable.metric(title, count, help=meaning, border=True)
    with st.container():
        if not reach.hops_exact:
            st.info(
                f"Blocks are split here, and there are over {MAX_EXACT_TOKENS:,} tokens, so hops "
                "are counted between blocks. They are **lower bounds**: a token may need more.",
                icon=":material/info:",
            )
        if hops.gap:
            st.warning(_explained(hops.gap), icon=":material/link_off:")


def _explained(gap: Gap) -> str:
    return f"**Token {gap.query:,} can never know token {gap.key:,}.** {gap}"


def show(view: str, source: Pattern | Stack, hops: HopMap, depth: int | None = None) -> None:
    """See `metrics` for `depth`."""
    if view == COVERAGE:
        _coverage(source, hops, depth)
    elif view == FIELD:
        _field(source)
    else:
        _path(source, hops)


def _coverage(source: Pattern | Stack, hops: HopMap, depth: int | None) -> None:
    layers, exact = max(1, hops.most_hops), hops.reach.hops_exact
    if layers > 1:
        meaning = "Grey out the pairs that need more."
        layers = st.slider("Layers", 1, layers, depth or layers, help=meaning)
    st.markdown(
        f"After **{wording.counted(layers, 'layer')}**, {'' if exact else 'up to '}"
        f"**{wording.percent(hops.share_within(layers))}** of the pairs that dense attention allows "
        "are joined."
    )
    heatmap, curves = st.columns([3, 2], gap="large")
    with heatmap:
        widgets.plot(hop_charts.hop_heatmap(hops, source.seq_len, layers), "hop_heatmap")
        if hops.pooled:
            side = hops.tokens_per_cell
            st.caption(f"A cell stands for {side:,} × {side:,} tokens, and shows its worst pair.")
    with curves:
        widgets.plot(hop_charts.coverage_curve(hops, layers), "coverage")
        if exact:
            widgets.plot(hop_charts.hop_histogram(hops, layers), "hop_histogram")


def _query(source: Pattern | Stack) -> int:
    last = source.seq_len - 1
    meaning = "The token that wants to know."
    return settings.number("Query token", "reach_query", last, 0, last, width=170, help=meaning)


def _field(source: Pattern | Stack) -> None:
    st.caption(
        "A query's *receptive field* is every token that it can depend on. Each row adds layers, and "
        "the red line is the query. A fainter cell is only partly known."
    )
    query = _query(source)
    field = page_jobs.result(receptive_field, source, query)
    # A new key drops the frames of an earlier field, which Plotly would go on playing.
    key = f"field_{hash(page_jobs.key_of(receptive_field, source, query))}"
    widgets.plot(paths.field_player(field, source.seq_len), key)


def _choose(query: int, key: int) -> None:
    settings.put("reach_query", query)
    settings.put("reach_key", key)


def _path(source: Pattern | Stack, hops: HopMap) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        meaning = "The token whose information has to travel."
        key = settings.number(
            "Key token", "reach_key", 0, 0, source.seq_len - 1, width=170, help=meaning
        )
        query = _query(source)
        st.button(
            "Show the worst pair",
            "worst_pair",
            on_click=_choose,
            args=hops.worst_pair,
            disabled=hops.worst_pair is None,
        )
    path: Path = page_jobs.result(shortest_path, source, key, query)
    if obstacle := path.obstacle:
        reason = _explained(obstacle) if isinstance(obstacle, Gap) else obstacle.value
        st.info(reason, icon=":material/link_off:")
        return
    layers = wording.counted(path.hops[-1].layer, "layer")
    st.markdown(
        f"Token {query:,} can know token {key:,} after **{layers}**."
        if path.exact
        else f"Token {query:,} needs **at least {layers}** to know token {key:,}. The path joins "
        "their blocks, and may not exist between the tokens."
    )
    drawing, table = st.columns([3, 2], gap="large")
    with drawing:
        widgets.plot(paths.path_drawing(path, source.seq_len), "path")
    # In a bound, the rule allows some pair of the two blocks, and perhaps not these very tokens.
    place = "token" if path.exact else "the block of"
    rows = [
        {"Layers so far": hop.layer}
        | ({"Head": hop.head} if isinstance(source, Stack) else {})
        | {f"From {place}": hop.key, f"To {place}": hop.query, "Rule": hop.label}
        for hop in path.hops
    ]
    table.dataframe(
        rows, hide_index=True, height=360 if len(rows) > _MOST_LISTED_HOPS else "content"
    )
