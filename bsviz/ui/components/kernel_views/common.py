"""What the Kernel page's three kinds of run share."""

from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from bsviz import wording
from bsviz.bench import summaries
from bsviz.bench.records import BACKEND_TITLES, Difference, Workload
from bsviz.bench.suite.records import Ceilings
from bsviz.charts import roofline
from bsviz.jobs import torch_jobs
from bsviz.jobs.manager import Queue
from bsviz.pattern import Pattern
from bsviz.prediction import cards
from bsviz.ui import widgets
from bsviz.ui.state import button_jobs, page_jobs

ADVICE_FOR_TIMES = f" For times, choose another back end, such as “{BACKEND_TITLES['torch']}”."


def settings_row() -> DeltaGenerator:
    """The gaps are small, so that prefill's settings and its Run button fit one row on a laptop."""
    return st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall")


def run_button(run: button_jobs.Run[Any, Any]) -> None:
    if st.button("Run", type="primary", icon=":material/play_arrow:", key="run"):
        run.start()


def run_heading(where: str, pattern: Pattern, workload: Workload, is_right: bool) -> None:
    with st.container(border=True, gap="xxsmall"):
        st.markdown(f"**{widgets.plain(where)}**")
        st.caption(f"{summaries.pattern_size(pattern)}. {summaries.workload(workload)}.")
    if not is_right:
        st.error("The kernel does not match its reference, so it was not timed.")


def time_metric(ms: float | None, on_gpu: bool) -> None:
    st.metric(
        "Measured time" if on_gpu else "CPU time",
        wording.milliseconds(ms) if ms else "not timed",
        help="The median device time, without Python's cost of launching."
        if on_gpu
        else "The median on this machine's processor. It says little about a GPU.",
        border=True,
    )


def output_error(error: Difference, dtype: str, rows: str) -> None:
    """`rows` says what was checked."""
    st.subheader("Is the kernel right?", anchor=False)
    st.markdown(
        f"**Kernel error** is the distance from a float64 reference with the *same* mask. {rows}"
    )
    st.table(summaries.difference_rows({"output": error}, dtype), hide_index=True)


def _roofline(
    dots: dict[str, roofline.Dot], ceilings: Ceilings, is_measured: bool, note: str
) -> None:
    if not (own := dots.get("This pattern")):
        return
    widgets.plot(roofline.roofline(dots, ceilings, is_measured), "roofline")
    limit = "memory" if own.intensity < ceilings.ridge else "arithmetic"
    st.caption(
        "A *roofline* shows the highest speed that a card allows. This pattern does "
        f"{own.intensity:,.1f} operations per byte, so its ceiling is the card's **{limit}**. {note}"
    )


def measured_roofline(dots: dict[str, roofline.Dot], dtype: str, device: str, note: str) -> None:
    ceilings = page_jobs.result(torch_jobs.ceilings, dtype, queue=Queue.DEVICE)
    origin = (
        f"The dots and the ceilings were **measured** on this {widgets.plain(device)}. The ceilings "
        "are one large matrix product and one large copy, and a dot can lie a little above them."
    )
    _roofline(dots, ceilings, True, f"{origin} {note}")


def recorded_roofline(dots: dict[str, roofline.Dot], card: str, note: str) -> None:
    recorded = cards.load(card).measurements
    device = widgets.plain(recorded.stamp.device)
    origin = (
        f"The ceilings were **recorded** on an {device}: one large matrix product in bfloat16, and "
        "one large copy. A kernel that only reads can be a little faster than a copy."
    )
    _roofline(dots, recorded.ceilings, False, f"{origin} {note}")
