"""Recorded times of decoding, for a machine that has no GPU to measure them on."""

import streamlit as st

from bsviz import wording
from bsviz.bench.suite import recording
from bsviz.bench.suite.loops.cases import DECODE_WINDOW
from bsviz.bench.suite.records import DENSE, OURS, SLICED, LoopPoint
from bsviz.bench.suite.tables import as_ratio
from bsviz.ui import widgets


def _row(point: LoopPoint) -> dict[str, str]:
    times = {name: wording.milliseconds(each.median_ms) for name, each in point.timings.items()}
    return {
        "Batch": str(point.loop.workload.batch),
        "bsviz": times[OURS],
        "Dense SDPA": times[DENSE],
        "Speedup over dense": as_ratio(point.speedup(DENSE)),
        "SDPA on the window's keys": times[SLICED],
    }


def show() -> None:
    loops = recording.shipped().loops
    assert loops
    points = [point for point in loops.points if point.loop.kind == DECODE_WINDOW]
    loop = points[0].loop
    window, workload = loop.count * loop.block_size, loop.workload
    st.subheader("How fast is it on a GPU?", anchor=False)
    st.info(
        f"**A recording, not your pattern.** One new token attends the last {window:,} of "
        f"{loop.tokens:,} keys, so the ideal speedup is {wording.ratio(loop.tokens / window)}.  \n"
        f"{workload.heads} heads of size {workload.head_size} on {workload.key_heads} key heads, "
        + widgets.plain(f"{workload.dtype}. {loops.stamp}."),
        icon=":material/album:",
    )
    st.table([_row(point) for point in points], hide_index=True)
    st.caption(
        "The times leave out Python's cost of launching. A batch of 1 reads too few bytes to "
        "keep the card busy, so it stays far from the ideal. A plain window needs no sparse kernel, "
        "because SDPA can run on a slice of the cache. The last column shows that time."
    )
