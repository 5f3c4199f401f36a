"""A checked and timed run of the tuned kernel on the whole sequence, and its predicted time."""

import streamlit as st

from bsviz.bench import summaries, traffic
from bsviz.bench.records import Benchmark, Machine, Verification, Workload
from bsviz.charts import roofline, runs
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.ui import widgets
from bsviz.ui.components import prediction
from bsviz.ui.components.kernel_views import common
from bsviz.ui.state import button_jobs, derived

_COUNTED = (
    "The operations are those in the GPU kernel's tiles. Q, K, V and the output count once each."
)
_SPEEDUP_HELP = {
    "Speedup over dense": "The time of PyTorch's fastest dense attention, divided by the kernel's "
    "time. That is SDPA, or `varlen_attn` if it is faster for packed documents. "
    "Below 1, dense attention wins.",
    "Speedup over masked": "SDPA with this pattern as its mask gives the same answer as the "
    "kernel, but still computes every pair.",
    "Ideal speedup": "The dense pairs divided by the allowed pairs. This would be the speedup if "
    "time depended only on the number of pairs.",
}


def _speed(pattern: Pattern, timed: Benchmark) -> None:
    st.subheader("How fast is it?", anchor=False)
    time, *columns = st.columns(4)
    with time:
        common.time_metric(timed.sparse.median_ms if timed.sparse else None, timed.on_gpu)
    for column, (label, text) in zip(columns, summaries.speedups(timed, "–").items(), strict=True):
        column.metric(label, text, help=_SPEEDUP_HELP[label], border=True)
    if verdict := summaries.verdict(timed):
        st.markdown(verdict)
    if causes := summaries.below_ideal(timed, derived.work(pattern)):
        st.caption(causes)
    for gap in summaries.gaps(timed):
        is_interpreted = timed.execution.backend == "interpreter" and not timed.sparse
        advice = common.ADVICE_FOR_TIMES if is_interpreted else ""
        st.info(widgets.plain(gap + advice), icon=":material/timer_off:")

    if timed.sparse:
        widgets.plot(runs.time_bars(summaries.timings(timed)), "times")
        st.table(summaries.timing_rows(timed), hide_index=True)
        st.caption(summaries.set_up(timed))

    counts = summaries.pairs(derived.work(pattern), timed.execution)
    height, width = timed.execution.tile
    pairs, memory = st.columns(2, gap="large")
    with pairs:
        widgets.plot(runs.pair_bars(counts), "pairs")
        st.caption(
            "**Allowed** pairs are the ones that the pattern asks for. **Executed** pairs are the "
            f"ones that this back end multiplied, in whole *tiles* of {height}×{width} pairs. A tile "
            "need not be one block, and another back end can choose other tiles."
        )
    with memory:
        read = traffic.prefill_reads(pattern, timed.workload, timed.execution)
        widgets.plot(runs.byte_bars(read), "bytes")
        st.caption(
            "These bytes are counted for a forward pass. Each tile reads its keys and values, and "
            f"uses them for {height} queries. Many tiles read the same keys, so on "
            "a GPU most of these reads come from the L2 cache."
        )


def _kernel_error(checked: Verification) -> None:
    st.subheader("Is the kernel right?", anchor=False)
    st.markdown(
        "**Kernel error** is the distance from a float64 reference with the *same* mask. "
        f"It should be rounding and nothing more. {summaries.rows(checked)}"
    )
    st.table(summaries.error_rows(checked), hide_index=True)
    tabs = st.tabs([f"Error in {summaries.TENSOR_TITLES[name]}" for name in checked.kernel_error])
    for tab, (name, error) in zip(tabs, checked.kernel_error.items(), strict=True):
        with tab:
            role = "Key" if name in ("dk", "dv") else "Query"
            widgets.plot(runs.difference_map(error, checked.tokens_per_bin, role), f"error_{name}")


def _operator_change(checked: Verification) -> None:
    st.subheader("What does the pattern change?", anchor=False)
    st.markdown(
        "**Operator change** compares the pattern with *dense* attention, both in float64, so it "
        f"is no fault of the kernel. Here, {summaries.operator_change(checked)} A trained model "
        "attends far less evenly than random inputs do, so this does not measure its quality."
    )
    change = runs.difference_map(checked.operator_change, checked.tokens_per_bin, "Query")
    widgets.plot(change, "operator_change")


def _dots(
    pattern: Pattern, workload: Workload, executed_pairs: int, times: tuple[float, float | None]
) -> dict[str, roofline.Dot]:
    """`times` are those of the sparse and the dense kernel."""
    moved = traffic.tensor_bytes(pattern.seq_len, workload)
    pairs = {"This pattern": executed_pairs, "Dense": derived.work(pattern).dense_pairs}
    return {
        name: roofline.Dot(traffic.operations(count, workload), moved, ms)
        for (name, count), ms in zip(pairs.items(), times, strict=True)
        if ms and count
    }


def _prediction(pattern: Pattern, card: str, workload: Workload, timed: Benchmark | None) -> None:
    """`timed` is a run of this pattern. On a GPU it has this workload too."""
    is_forward_on_gpu = timed and timed.workload.backend == "triton" and not timed.workload.backward
    timed = timed if is_forward_on_gpu else None
    measured = timed.sparse if timed else None
    beside = prediction.Measured(timed.device, measured.median_ms) if timed and measured else None
    found = prediction.show(pattern, workload, card, beside)
    terms, limits = st.columns(2, gap="large")
    if found:
        with terms:
            prediction.show_terms(found)
    with limits if found else terms:
        if timed and measured:
            times = measured.median_ms, timed.dense.median_ms if timed.dense else None
            dots = _dots(pattern, workload, timed.execution.executed_pairs, times)
            common.measured_roofline(dots, workload.dtype, timed.device, _COUNTED)
        elif found:
            times = found.predicted_ms, found.dense_ms
            dots = _dots(pattern, workload, found.execution.executed_pairs, times)
            common.recorded_roofline(dots, card, f"The dots are **predicted**. {_COUNTED}")


def show(pattern: Pattern, machine: Machine) -> None:
    with common.settings_row():
        workload = button_jobs.workload(machine)
        run = button_jobs.run("verify_and_time", torch_jobs.verify_and_time, pattern, workload)
        common.run_button(run)
    button_jobs.machine_note(machine)
    if not (found := run.latest()):
        st.info(
            "Press **Run** to check the kernel against a float64 reference, and to time it against "
            "dense attention. Without a GPU, small jobs run in Triton's interpreter, which cannot "
            "time them, and large jobs can take minutes.",
            icon=":material/bolt:",
        )
        st.subheader("Predicted GPU time", anchor=False)
        _prediction(pattern, *prediction.choose(machine, workload), None)
        return
    new_prediction = st.container()
    checked, timed = found.result.verification, found.result.benchmark
    common.run_heading(summaries.where_it_ran(timed), found.source, checked.workload, checked.ok)
    _speed(found.source, timed)
    st.subheader("Predicted GPU time", anchor=False)
    card, predicted_workload = prediction.choose(machine, timed.workload)
    _prediction(found.source, card, predicted_workload, timed)
    _kernel_error(checked)
    _operator_change(checked)
    if found.is_stale:
        with new_prediction:
            st.caption("For the pattern and the settings that you have now:")
            own = None if machine.backends["triton"] else workload
            prediction.live_metric(pattern, own, card)
