"""The timeline of the tuned kernel's tasks: simulated, or measured on this machine's GPU."""

import streamlit as st

from bsviz import wording
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.replay import timeline
from bsviz.replay.measured import MeasuredTimeline
from bsviz.ui import widgets
from bsviz.ui.components import timeline as timeline_view
from bsviz.ui.state import button_jobs, page_jobs, settings

_GPUS = {
    "toy": f"A toy GPU ({timeline.TOY_MULTIPROCESSORS} multiprocessors)",
    "h200": "NVIDIA H200, simulated",
    "own": "This machine's GPU, measured",
}


def _simulated(pattern: Pattern, on_h200: bool, heads: int, head_size: int) -> None:
    found = page_jobs.result(timeline.timeline, pattern, on_h200, heads, head_size)
    timeline_view.show(found, pattern, "timeline")
    workers = len(found.simulations[0].workers) // found.multiprocessors
    sharing = (
        " Real workers share their multiprocessor, so one runs faster while the others are idle."
        * (workers > 1)
    )
    st.caption(
        "**Simulated, not measured.** The tasks and their order are the tuned kernel's real schedule "
        f"for 16-bit inputs, in tiles of {found.tile[0]}×{found.tile[1]}. A *task* computes a row of "
        f"tiles for one head. Each of the {found.multiprocessors} multiprocessors has "
        f"{wording.counted(workers, 'worker')}, and a free *worker* takes the next task. A tile takes "
        "one *step*, and a task takes one more to start and finish. Real tiles differ in time, "
        f"because of masks and memory traffic.{sharing} The kernel chooses the tile size from the "
        "pairs and the number of heads, so compare steps only at the same tile size. The time axis "
        "stays the same when you change the switches."
    )


def show_measured(pattern: Pattern, found: MeasuredTimeline) -> None:
    timeline_view.show(found, pattern, "timeline")
    workers = len(found.launches[0].workers) // found.multiprocessors
    st.caption(
        f"**Measured on {widgets.plain(found.device)},** with one launch for each setting of the "
        f"switches, in float16 and tiles of {found.tile[0]}×{found.tile[1]}. A *task* computes a "
        f"row of tiles for one head. Each of the {found.multiprocessors} multiprocessors had "
        f"{wording.counted(workers, 'worker')}, and a *worker* runs one task at a time. A separate "
        "build of the kernel read the GPU's clock at the start and end of every task. That takes "
        "time too, so the Run view never uses this build."
    )


def show(pattern: Pattern) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        gpu = settings.select("GPU", "timeline_gpu", list(_GPUS), format_func=_GPUS.get, width=270)
        usual_heads = 1 if gpu == "toy" else 16
        heads = settings.number("Heads", f"timeline_heads_{gpu}", usual_heads, 1, 256, width=122)
        head_size = settings.select("Head size", "timeline_head_size", [64, 128, 256], width=122)
        toolbar = st.container(width="content")
    if gpu != "own":
        _simulated(pattern, gpu == "h200", heads, head_size)
        return
    # Only this choice asks about the machine, so that a simulation never waits for the GPU's queue.
    if obstacle := button_jobs.machine().backends["triton"]:
        st.info(
            f"The kernel cannot be measured here: {obstacle}. The other two GPUs are simulated."
        )
        return
    run = button_jobs.run("timeline", torch_jobs.measure_timeline, pattern, heads, head_size)
    if toolbar.button("Measure", type="primary", icon=":material/play_arrow:", key="measure"):
        run.start()
    if found := run.latest():
        show_measured(found.source, found.result)
    else:
        st.info(
            "Press **Measure** to run the kernel with time stamps, and see when and where each of "
            "its tasks ran.",
            icon=":material/timer:",
        )
