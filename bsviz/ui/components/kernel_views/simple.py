"""A run of the simple kernel, beside the tuned one."""

import streamlit as st

from bsviz import wording
from bsviz.bench import summaries
from bsviz.bench.kernel_records import KernelTimes, SimpleRun, recorded_kernel_times
from bsviz.bench.records import BACKEND_TITLES, Machine
from bsviz.charts import runs, style
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.ui import widgets
from bsviz.ui.components.kernel_views import common
from bsviz.ui.state import button_jobs

_WHAT_TUNING_ADDS = """
**What the tuning adds.** Both kernels compute the same online softmax.

- The tuned kernel overlaps more of its work. On an H100 or H200, one warp only loads the next \
tiles, and each softmax runs during the previous tile's product.
- It stores a mask as bits and not as bytes, and merges the scale into the softmax's `exp2`.
- It chooses the tile shape to suit the card and the head size.
- It starts long rows first and splits very long ones, as **Who does what** shows. In the simple \
kernel, one global row can keep the whole card waiting.
"""


def _times(times: KernelTimes, label: str) -> None:
    simple, tuned = times.simple.median_ms, times.tuned.median_ms
    numbers = {
        f"Simple kernel, {label}": wording.milliseconds(simple),
        f"Tuned kernel, {label}": wording.milliseconds(tuned),
        "Speedup from tuning": wording.ratio(simple / tuned),
    }
    for column, (name, text) in zip(st.columns(3), numbers.items(), strict=True):
        column.metric(name, text, border=True)
    if times.simple.ties(times.tuned):
        st.markdown("**Too close to call:** the spreads of the two times overlap.")
    medians = {"Simple kernel": simple, "Tuned kernel": tuned}
    if times.dense:
        medians[f"Dense: {times.dense.name}"] = times.dense.median_ms
    texts = [wording.milliseconds(ms) for ms in medians.values()]
    chart, words = st.columns(2, gap="large")
    with chart:
        colours = [style.ORANGE, style.BLUE, style.GREY]
        widgets.plot(runs.bars(medians, texts, colours, f"Median time, {label} (ms)"), "times")
        st.caption("The simple kernel's time leaves out the padding of its inputs.")
    words.markdown(_WHAT_TUNING_ADDS)


def _recorded_times() -> None:
    times = recorded_kernel_times()
    pattern = Pattern.from_dict(times.spec)
    st.info(
        f"**A recording, not your pattern.** It is for “{pattern.name}”: "
        f"{summaries.pattern_size(pattern)}.  \n"
        + widgets.plain(f"{summaries.workload(times.workload)}. {times.stamp}."),
        icon=":material/album:",
    )
    _times(times, "recorded")


def _result(pattern: Pattern, found: SimpleRun) -> None:
    workload, side = found.workload, found.tile_side
    title = BACKEND_TITLES[workload.backend]
    where = f"Simple {title}, tiles of {side}×{side}: {found.device}"
    common.run_heading(where, pattern, workload, found.error.within_tolerance)
    if found.times:
        st.subheader("How fast is it?", anchor=False)
        _times(found.times, "measured")
    elif workload.backend == "triton" and found.error.within_tolerance:
        st.error("The tuned kernel does not match its reference, so nothing was timed.")
    rows = f"{found.checked_rows:,} of its {pattern.seq_len:,} rows were checked."
    common.output_error(found.error, workload.dtype, rows)


def show(pattern: Pattern, machine: Machine) -> None:
    found = None
    if obstacle := machine.backends["interpreter"]:
        st.caption(f"The simple kernel cannot run here: {obstacle}.")
    else:
        with common.settings_row():
            workload = button_jobs.workload(machine, choose_backend=False, choose_backward=False)
            run = button_jobs.run("simple_kernel", torch_jobs.simple_kernel, pattern, workload)
            common.run_button(run)
        st.caption(
            "This is the short kernel that **Step through** shows. "
            + (
                "**Run** checks it in Triton's interpreter, which cannot time it."
                if machine.backends["triton"]
                else "**Run** checks it, and times it beside the tuned kernel."
            )
        )
        if found := run.latest():
            _result(found.source, found.result)
    if not (found and found.result.times):
        st.subheader("How fast is it on a GPU?", anchor=False)
        _recorded_times()
