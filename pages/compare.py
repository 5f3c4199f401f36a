"""Up to four patterns side by side."""

import itertools

import streamlit as st

from bsviz import wording
from bsviz.bench import summaries
from bsviz.bench.records import BACKEND_TITLES, Benchmark, Machine, Workload
from bsviz.charts.comparison import Difference, compare
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.pattern.presets import naming
from bsviz.prediction.records import NoPrediction, Prediction
from bsviz.ui import widgets
from bsviz.ui.components import prediction
from bsviz.ui.state import button_jobs, derived, page_jobs, pins, settings, workspace


def _card(letter: str, pattern: Pattern) -> None:
    st.image(derived.thumbnail(pattern), width="stretch")
    st.markdown(f"**{letter}** {widgets.plain(pattern.name or 'Unnamed pattern')}")
    st.caption(widgets.plain(f"{summaries.pattern_size(pattern)}: {naming.describe(pattern):.300}"))


def _buttons(letter: str, pattern: Pattern) -> None:
    with st.container(horizontal=True):
        st.button("Open", f"open_{letter}", on_click=workspace.replace_with, args=(pattern,))
        st.button("Unpin", f"unpin_{letter}", on_click=pins.unpin, args=(letter,))


def show_cards() -> None:
    """An unpinned card keeps its place, so that a second click cannot land on its neighbour."""
    grid, pinned, bodies = st.container(key="pin_cards"), pins.pinned(), {}
    for letter in sorted({*pinned, *pins.unpinned()}):
        with grid.container(border=True, height="stretch", vertical_alignment="distribute"):
            if pattern := pinned.get(letter):
                bodies[letter] = st.container()
                _buttons(letter, pattern)
            else:
                with st.container():
                    gone = pins.unpinned()[letter]
                    st.caption(f"**{letter}** {widgets.plain(gone.name[:80])} was unpinned.")
                    st.button("Undo", f"repin_{letter}", on_click=pins.pin, args=(gone, letter))
    # After the buttons, so that a pin that is slow to draw, or is refused, can still be unpinned.
    for letter, body in bodies.items():
        with body:
            _card(letter, pinned[letter])


def timings() -> tuple[dict[Pattern, Benchmark], Machine | None, Workload | None]:
    """Asks whether to measure. Gives the results that hold for the chosen workload, the machine and
    that workload.
    """
    if not settings.toggle("Measure their times", "compare_times"):
        return {}, None, None
    machine, pinned = button_jobs.machine(), pins.pinned().values()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        workload = button_jobs.workload(machine, choose_backend=False)
        wanted = st.button("Measure", type="primary", key="measure_pins")
    runs = [
        button_jobs.run(f"compare_{each.digest}", torch_jobs.benchmark, each, workload)
        for each in pinned
    ]
    for run in runs if wanted else ():
        run.start()
    timed = {run.source: found.result for run in runs if (found := run.latest(keep_stale=False))}
    return timed, machine, workload


def _column(
    letter: str, pattern: Pattern, predicted: Prediction | NoPrediction, timed: Benchmark | None
) -> dict[str, str]:
    work, reach = derived.work(pattern), derived.hops(pattern, f"hops_{letter}").reach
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
    column |= dict.fromkeys(("Predicted GPU time", "Predicted speedup"), "–")
    if isinstance(predicted, Prediction):
        column["Predicted GPU time"] = wording.milliseconds(predicted.predicted_ms)
        column["Predicted speedup"] = wording.ratio(predicted.speedup)
    if timed and timed.sparse:
        label = "Measured time" if timed.on_gpu else "CPU time"
        column[label] = wording.milliseconds(timed.sparse.median_ms)
        column["Speedup over dense"] = summaries.speedups(timed, "–")["Speedup over dense"]
    return column


def _prediction_notes(predicted: dict[str, Prediction | NoPrediction]) -> None:
    if known := {at: each for at, each in predicted.items() if isinstance(each, Prediction)}:
        prediction.label_several(known, wording.listed)
    for letter, each in predicted.items():
        if isinstance(each, NoPrediction):
            st.caption(f"**No prediction for {letter}.** {widgets.plain(each.reason)}")


def show_table(timed: dict[Pattern, Benchmark], card: str, workload: Workload) -> None:
    pinned = pins.pinned().items()
    predicted = {at: prediction.of(each, workload, card, f"predict_{at}") for at, each in pinned}
    columns = {at: _column(at, each, predicted[at], timed.get(each)) for at, each in pinned}
    metrics = max(columns.values(), key=len)
    rows = [
        {"Metric": name} | {at: each.get(name, "–") for at, each in columns.items()}
        for name in metrics
    ]
    st.table(rows, hide_index=True)
    for result in list(timed.values())[:1]:
        ran = f"{BACKEND_TITLES[result.execution.backend]}: {result.device}"
        st.caption(
            "**Measured:** " + widgets.plain(f"{ran}. {summaries.workload(result.workload)}.")
        )
    _prediction_notes(predicted)


def show_difference() -> None:
    pinned = pins.pinned()
    pairs = [" and ".join(pair) for pair in itertools.combinations(pinned, 2)]
    letters = settings.select("Difference between", "difference_of", pairs, width=200)
    first, second = letters.split(" and ")
    shorter, longer = sorted((first, second), key=lambda letter: pinned[letter].seq_len)
    length, cropped = pinned[shorter].seq_len, ""
    if pinned[longer].seq_len != length:
        st.info(f"{shorter} has {length:,} tokens, and {longer} has {pinned[longer].seq_len:,}.")
        if not settings.toggle(f"Compare their first {length:,} tokens", "compare_start"):
            return
        cropped = f" among the first {length:,} tokens"
    found: Difference = page_jobs.result(compare, pinned[first], pinned[second], letters)
    st.markdown(
        f"They share **{found.shared_pairs:,}** token pairs{cropped}. Only {first} allows "
        f"**{found.only_first:,}**, and only {second} **{found.only_second:,}**."
    )
    widgets.plot(found.chart, "difference")


widgets.heading("Compare", "Pin the sidebar's pattern, change it, and pin it again; up to four.")
pins.load()
st.button(
    "Pin the current pattern",
    key="pin",
    type="primary",
    icon=":material/push_pin:",
    # Not disabled for a pattern that is pinned already: an edit may arrive with the click.
    disabled=len(pins.pinned()) == len(pins.LETTERS),
    on_click=lambda: pins.pin(workspace.pattern()),
)
show_cards()
if not pins.pinned():
    st.info("Nothing is pinned yet. The Gallery's patterns can be pinned too.")
else:
    timed, machine, own_workload = timings()
    card, predicted_workload = prediction.choose(machine, own_workload)
    metrics, difference = st.columns(2, gap="large")
    with metrics:
        show_table(timed, card, predicted_workload)
    if len(pins.pinned()) > 1:
        with difference:
            show_difference()
