"""The patterns that the visitor has pinned, side by side."""

import streamlit as st

from bsviz import wording
from bsviz.analysis.overlap import overlap
from bsviz.compute import summaries
from bsviz.compute.records import BACKEND_TITLES, Benchmark
from bsviz.errors import PatternError
from bsviz.figures import comparison
from bsviz.pattern import Pattern
from bsviz.ui import results, running, state, widgets

LETTERS = "ABCD"


def pinned() -> list[Pattern]:
    found: list[Pattern] = st.session_state.setdefault("pins", [])
    return found


def can_pin(pattern: Pattern) -> bool:
    return len(pinned()) < len(LETTERS) and pattern not in pinned()


def pin(pattern: Pattern) -> None:
    if can_pin(pattern):
        pinned().append(pattern)


def _unpin(pattern: Pattern) -> None:
    st.session_state.pins = [each for each in pinned() if each != pattern]


def pictures() -> None:
    cards = st.container(key="pin_cards")
    for letter, pattern in zip(LETTERS, pinned(), strict=False):
        with cards.container(border=True, height="stretch"):
            st.image(results.thumbnail(pattern), width="stretch")
            st.markdown(f"**{letter}** {widgets.plain(pattern.name or 'Unnamed pattern')}")
            st.caption(summaries.pattern_size(pattern))
            with st.container(horizontal=True):
                st.button(
                    "Open", f"open_{letter}", on_click=state.replace_with, args=(pattern.replace,)
                )
                st.button("Unpin", f"unpin_{letter}", on_click=_unpin, args=(pattern,))


def timings() -> dict[Pattern, Benchmark]:
    """Asks whether to measure, and gives the results that hold for the chosen workload."""
    if not st.toggle("Measure their times", key="compare_times", persist_state="session"):
        return {}
    with st.container():
        machine = running.machine()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        workload = running.workload(machine, choose_backend=False)
        wanted = st.button("Measure", type="primary", key="measure_pins")
    keys = {f"compare_{pattern.digest}": pattern for pattern in pinned()}
    for key, pattern in keys.items() if wanted else ():
        running.start(key, "bsviz.compute.benchmark:benchmark", pattern, workload)
    found = {
        key: running.latest(key, pattern, workload, keep_stale=False)
        for key, pattern in keys.items()
    }
    return {each: run[1] for each in pinned() if (run := found[f"compare_{each.digest}"])}


def _column(letter: str, pattern: Pattern, timed: Benchmark | None) -> dict[str, str]:
    work, reach = results.work(pattern), results.hops(pattern, f"hops_{letter}").reach
    column = {
        "Active blocks": f"{work.active_blocks:,}",
        "Block fraction": wording.percent(work.block_fraction),
        "Allowed pairs": f"{work.allowed_pairs:,}",
        "Density": wording.percent(work.density),
        "Block pairs": f"{work.block_pairs:,}",
        "Diameter": widgets.diameter_label(reach),
        "Mean hops": widgets.mean_hops_label(reach),
        "Unreachable pairs": widgets.unreachable_label(reach),
    }
    if timed and timed.sparse:
        column["Measured time"] = wording.milliseconds(timed.sparse.median_ms)
        column["Speedup over dense"] = wording.ratio(timed.speedup) if timed.speedup else "–"
    return column


def table(timed: dict[Pattern, Benchmark]) -> None:
    with st.container():
        columns = {
            letter: _column(letter, each, timed.get(each))
            for letter, each in zip(LETTERS, pinned(), strict=False)
        }
    figures = max(columns.values(), key=len)
    rows = [
        {"Figure": name} | {at: each.get(name, "–") for at, each in columns.items()}
        for name in figures
    ]
    st.table(rows, hide_index=True)
    for result in list(timed.values())[:1]:
        ran = f"{BACKEND_TITLES[result.execution.backend]}: {result.device}"
        st.caption(widgets.plain(f"{ran}. {summaries.workload(result.workload)}."))


def difference() -> None:
    letters = LETTERS[: len(pinned())]
    pairs = [(first, second) for first in letters for second in letters if first < second]
    first, second = st.selectbox("Difference between", pairs, format_func=" and ".join, width=200)
    try:
        found = overlap(*(pinned()[LETTERS.index(letter)] for letter in (first, second)))
    except PatternError as error:
        st.info(widgets.plain(str(error)))
        return
    st.markdown(
        f"They share **{found.shared_pairs:,}** token pairs. Only {first} allows "
        f"**{found.only_first:,}**, and only {second} **{found.only_second:,}**."
    )
    widgets.plot(comparison.difference(found, first, second), "difference")
