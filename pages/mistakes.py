"""Is the kernel right? One row of attention, with and without the classic bugs."""

import math

import streamlit as st

from bsviz import wording
from bsviz.charts import blocks, quality
from bsviz.charts.row_table import row_table
from bsviz.pattern import Pattern
from bsviz.quality.block_choice import Choice
from bsviz.quality.faulty import Fault
from bsviz.quality.mistakes import (
    BLOCKS,
    TOKENS,
    TOLERANCE,
    Decoding,
    Lab,
    first_decoded,
    run_lab,
    toy_pattern,
)
from bsviz.ui import widgets
from bsviz.ui.components import small_pattern
from bsviz.ui.state import derived, page_jobs, settings, workspace

# The switch, and what the bug is.
FAULTS = {
    Fault.UNNORMALISED: (
        "Zero after a dense softmax",
        "The softmax runs over all keys and the mask comes afterwards, so weight is lost.",
    ),
    Fault.NO_TRIANGLE: (
        "Causal by blocks only",
        "Future blocks are skipped, but the diagonal block gets no triangle.",
    ),
    Fault.TWICE: (
        "List a block twice",
        "Two rules allow the row's first block, and their lists are simply joined.",
    ),
    Fault.EMPTY_ROW: (
        "Mask an empty row with −10⁹",
        "This empties the query's row of blocks. With a finite mask, all its keys then tie.",
    ),
    Fault.PADDING: (
        "Count padding as keys",
        "The last block is loaded whole, with zeros past the end, and those are not masked.",
    ),
    Fault.NO_RESCALING: (
        "Forget to rescale",
        "A block raises the online softmax's maximum, and the earlier sums are not scaled down.",
    ),
    Fault.WRONG_CORNER: (
        "Decode in the wrong corner",
        "The last queries run against a cache of keys, and their triangle starts at the top left.",
    ),
    Fault.POOLED_QUERY: (
        "Pool future queries",
        "Each query chooses one earlier block, by a mean query that includes later tokens.",
    ),
}


def switches() -> tuple[Fault, ...]:
    with st.container(horizontal=True, gap="small"):
        return tuple(
            fault
            for fault, (title, meaning) in FAULTS.items()
            if settings.toggle(title, f"fault_{fault}", help=meaning)
        )


def show_effect(lab: Lab) -> None:
    """What the switches did, in one message that stands directly below them."""
    right = f"Query {lab.query}'s output is **{lab.right.output:.3f}**"
    wrong = f"{len(lab.wrong_rows)} of the {lab.pattern.seq_len} rows"
    changes = ""
    if Fault.EMPTY_ROW in lab.faults:
        changes += (
            " The query's row of blocks has been switched off, because that bug needs an empty row."
        )
    if lab.choices:
        changes += " Each query now chooses one earlier block, because pooling needs a choice."
    with st.container(key="bug_effect"):
        if not lab.faults:
            st.success(f"{right}. Switch on a bug to see what it changes.")
        elif lab.hidden:
            bugs = "bug" if len(lab.faults) == 1 else "bugs"
            st.info(f"**This pattern hides the {bugs}.** {' '.join(lab.hidden)}{changes}")
        elif lab.query in lab.wrong_rows:
            st.error(
                f"{right}, but with the bugs it is **{lab.faulty.output:.3f}**. The output is "
                f"wrong in {wrong}.{changes}"
            )
        else:
            advice = "" if lab.query_to_try is None else f" Try query {lab.query_to_try}."
            st.warning(
                f"**This row does not change.** {right} either way, but the output is wrong in "
                f"{wrong}.{advice}{changes}"
            )


def show_row(lab: Lab) -> None:
    st.html(row_table(lab, bool(lab.faults)))
    st.caption(
        "A *weight* is its exponential over their sum, the *denominator*. The output is the weighted "
        "sum of the values."
    )


def show_rescaling(lab: Lab) -> None:
    size, tokens, row = lab.pattern.block_size, range(lab.pattern.seq_len), lab.faulty
    blocks = [at for at in range(lab.pattern.blocks) if row.terms[at * size :][:size].any()]
    # In an empty row that is masked with a finite number, the terms come from no score.
    factors = {at: math.exp(row.maxima.max() - row.maxima[at]) for at in blocks if row.counts.any()}
    too_large = sum(factor > 1 for factor in factors.values())
    if len(factors) < 2:
        effect = "With the bugs, this row uses fewer than two blocks, so nothing needs rescaling."
    elif too_large:
        effect = (
            f"Without that step, the terms of {too_large} of this row's {len(factors)} blocks stay "
            "too large, because a smaller maximum was subtracted from their scores."
        )
    else:
        effect = "No later block raises this row's maximum, so it needs no rescaling."
    st.subheader("Where the rescaling is missing", anchor=False)
    text, numbers = st.columns(2, gap="large")
    text.markdown(
        "A kernel visits a row's blocks one by one, so the *max* that it subtracts is the maximum "
        "so far, `m`. When a block raises it to `m_new`, the earlier sums must be multiplied by "
        f"`alpha = exp(m - m_new)`.\n\n{effect}"
    )
    if factors:
        rows = [
            {
                "Block": f"{at} ({_span('key', 'keys', tokens[at * size :][:size])})",
                "Maximum so far": f"{row.maxima[at]:.2f}".replace("-", "−"),
                "Effect on its terms": f":red[**{factor:.3f}× too large**]"
                if factor > 1
                else "none",
            }
            for at, factor in factors.items()
        ]
        numbers.table(rows, hide_index=True)


def _span(one: str, many: str, tokens: range) -> str:
    return f"{one} {tokens[0]}" if len(tokens) == 1 else f"{many} {tokens[0]} to {tokens[-1]}"


def show_corner(lab: Lab, decoding: Decoding) -> None:
    tokens, number = lab.pattern.seq_len, lab.query - decoding.cached
    if number < 0:
        effect = f"Query {lab.query} was computed before this step, so this bug does not affect it."
    else:
        effect = (
            f"Query {lab.query} is number {number} in this step, so the triangle ends at key "
            f"{number}. With only this bug, it attends {decoding.faulty[number].sum()} of its "
            f"{wording.counted(decoding.right[number].sum(), 'key')}."
        )
    st.subheader("Where the triangle lies when decoding", anchor=False)
    text, picture = st.columns(2, gap="large")
    text.markdown(
        f"The cache holds {wording.counted(decoding.cached, 'token')}, and one step computes "
        f"{_span('query', 'queries', range(decoding.cached, tokens))} against all the keys. The "
        "last query may see the last key, so the triangle must end in the **bottom right** "
        "corner. The bug starts it in the **top left** one. Without a cache the two triangles "
        f"are the same, so a test with as many queries as keys passes.\n\n{effect}"
    )
    text.caption(
        "bsviz is told where the first query stands, so the triangle lies in the right place:"
    )
    text.code(
        f"bsviz.attention(new_q, k, v, pattern, query_start={decoding.cached})", wrap_lines=True
    )
    with picture:
        widgets.plot(quality.decoding_mask(decoding), "corner")


def show_choice(lab: Lab, right: Choice, faulty: Choice) -> None:
    has_choice = len(right.blocks) > 1
    pooled = _span("query", "queries", faulty.pooled)
    if not has_choice:
        effect = f"Query {lab.query} has fewer than two earlier blocks, so it has no choice."
    elif right.pooled == faulty.pooled:
        effect = f"Query {lab.query} is the last of its block, so its mean holds no later token."
    else:
        outcome = (
            f"happens to choose block {faulty.best} too. But that choice still depends on the "
            f"future: it changes when token {lab.changed_token} is changed, further below"
            if faulty.best == right.best
            else f"chooses block {faulty.best}"
        )
        effect = (
            f"If the mean holds {_span('query', 'queries', right.pooled)}, token {lab.query} chooses "
            f"block {right.best}. If it holds {pooled}, the token {outcome}."
        )
    st.subheader("How the query chooses its block", anchor=False)
    text, picture = st.columns(2, gap="large")
    text.markdown(
        "A query keeps its own block, and the earlier block of the pattern whose mean key best "
        "matches a mean query. That mean must stop at the query itself. The bug takes it over the "
        "query's whole block, so later tokens help to choose. The mask stays causal, and the "
        f"future leaks through the choice.\n\n{effect}"
    )
    text.caption(
        "`bsviz.top_blocks(..., causal=True)` avoids this bug in another way. Where queries share "
        "one choice, only the first of them scores the blocks."
    )
    if has_choice:
        with picture:
            widgets.plot(quality.block_scores(right, faulty), "choice")


def show_picture(original: Pattern, toy: Pattern, lab: Lab) -> None:
    """The picture shows the row that the empty-row bug removed. The caption is about `toy`."""
    st.subheader("The pattern at this size", anchor=False)
    widgets.plot(blocks.toy_heatmap(lab.pattern, lab.query), "toy")
    if lab.choices:
        st.caption("The picture shows the pairs before each query chooses among its blocks.")
    small_pattern.caption(original, toy)
    if derived.work(toy).density == 1:
        st.caption("The pattern is **dense at this length**: it allows every pair that it can.")


def _verdict(miss: float | None) -> str:
    if miss is None:
        return ":gray[nothing to test]"
    return ":green[✓ holds]" if miss <= TOLERANCE else f":red[**✗ off by {miss:.3g}**]"


def show_checks(lab: Lab) -> None:
    st.subheader("Checks that catch them", anchor=False)
    rows = [
        {"Check": check.title, "Correct": _verdict(check.right)}
        | ({"With the bugs": _verdict(check.faulty)} if lab.faults else {})
        for check in lab.checks
    ]
    st.table(rows, hide_index=True)


def show_future(lab: Lab) -> None:
    st.subheader(f"Change token {lab.changed_token}, and see what moves", anchor=False)
    widgets.plot(quality.moves(lab, bool(lab.faults)), "moves")
    if not lab.pattern.causal:
        st.caption("This pattern is not causal, so the past may move.")


def show_orders(lab: Lab) -> None:
    st.subheader("Another order of the blocks is not a bug", anchor=False)
    outputs = list(lab.orders.values())
    if len(outputs) < 2:
        st.markdown("This row has fewer than two blocks, so there is nothing to reorder.")
        return
    st.markdown(
        "The kernel visits a row's blocks one by one. In float32, "
        f"{wording.counted(len(outputs), 'order')} of this row's blocks gave outputs from "
        f"{min(outputs):.8f} to {max(outputs):.8f}, {wording.error(max(outputs) - min(outputs))} "
        "apart. Only the rounding can differ."
    )
    if unrescaled := lab.unrescaled_orders:
        st.markdown(
            "With the rescaling forgotten, and no other bug, the same orders gave outputs from "
            f"**{min(unrescaled):.3f}** to **{max(unrescaled):.3f}**."
        )


pattern = workspace.pattern()
widgets.heading(
    "Mistakes",
    "A sparse kernel can look fine and be wrong. Follow one query, then put in a classic bug.",
)
toy = toy_pattern(derived.small(pattern, TOKENS, BLOCKS))
# The switches take little height, so that their effect is in view below them on a laptop.
query_column, switch_column = st.columns([1, 5], vertical_alignment="bottom")
with query_column:
    query = settings.number("Query token", "toy_query", first_decoded(toy), 0, toy.seq_len - 1)
with switch_column:
    faults = switches()
lab = page_jobs.result(run_lab, toy, query, faults)
show_effect(lab)
show_row(lab)
if Fault.NO_RESCALING in faults:
    show_rescaling(lab)
if lab.decoding:
    show_corner(lab, lab.decoding)
if lab.choices:
    show_choice(lab, *lab.choices)

picture, checks = st.columns(2, gap="large")
with picture:
    show_picture(pattern, toy, lab)
with checks:
    show_checks(lab)
show_future(lab)
show_orders(lab)
