"""Where does the time go, and when does sparsity pay?"""

import streamlit as st

from bsviz import wording
from bsviz.bench import summaries
from bsviz.bench.suite import recording, tables
from bsviz.bench.suite.cases import BREAKDOWN, EXPERIMENT_TITLES, SWEEPS
from bsviz.bench.suite.findings import findings
from bsviz.bench.suite.records import DENSE, Breakdown, Point, Sweep
from bsviz.charts import speed
from bsviz.jobs import torch_jobs
from bsviz.pattern import Pattern
from bsviz.ui import widgets
from bsviz.ui.components import downloads, predicted_speed
from bsviz.ui.state import button_jobs, settings, workspace


def _has_random_patterns(result: Breakdown | Sweep) -> bool:
    """Such sweeps take only the pattern's sizes, so their speedups differ from its own."""
    return isinstance(result, Sweep) and result.kind != "length"


def _is_for_current_pattern(result: Breakdown | Sweep) -> bool:
    is_same = Pattern.from_dict(result.spec).digest == workspace.pattern().digest
    return is_same and not _has_random_patterns(result)


def _origin(result: Breakdown | Sweep, point: Point, recorded: bool) -> None:
    pattern = Pattern.from_dict(result.spec)
    name = widgets.plain(f"“{pattern.name or 'Unnamed pattern'}”")
    what = f"{name}: {summaries.pattern_size(pattern)}"
    where = widgets.plain(f"{summaries.workload(point.workload)}. {result.stamp}.")
    if _has_random_patterns(result):
        length = f"{point.seq_len:,} tokens" if point.seq_len else "the length in the table"
        direction = "causal" if pattern.causal else "bidirectional"
        blocks = f"which has blocks of {pattern.block_size}"
        what = f"random {direction} patterns of {length}. They are modelled on {name}, {blocks}"
    if recorded:
        title = (
            "A recording" if _is_for_current_pattern(result) else "A recording, not your pattern"
        )
        st.info(f"**{title}.** It is for {what}.  \n{where}", icon=":material/album:")
        if recording.shipped().is_older_than_suite(result):
            st.caption(
                "This recording may be of an earlier version of the kernel. The installed version "
                "can choose other tiles, so its times and the prediction can differ from these."
            )
    else:
        st.success(f"**Measured here** for {what}.  \n{where}", icon=":material/timer:")


def show_result(result: Breakdown | Sweep, recorded: bool) -> None:
    if isinstance(result, Breakdown):
        _origin(result, result.point, recorded)
        _breakdown(result)
        name, data = "breakdown", tables.breakdown_csv(result)
    else:
        _origin(result, result.points[0], recorded)
        _sweep(result)
        name, data = result.kind, tables.sweep_csv(result)
    file_name = f"{'recorded' if recorded else 'measured'}-{name}.csv"
    file = downloads.File(file_name, str, (data,), is_quick=True)
    downloads.button("Download CSV", "download_csv", lambda: file)


def _breakdown(result: Breakdown) -> None:
    point, rows = result.point, result.blocks_a_row
    assert point.execution
    counts = {
        "Dense pairs": point.dense_pairs,
        "Allowed pairs": point.allowed_pairs,
        "Executed pairs": point.execution.executed_pairs,
    }
    *columns, last = st.columns(4)
    for column, (label, count) in zip(columns, counts.items(), strict=True):
        column.metric(label, wording.compact(count), help=f"{count:,} for one head.", border=True)
    gain = point.speedup(DENSE)
    speedup = "disturbed" if point.disturbed else wording.ratio(gain) if gain else "–"
    last.metric("Speedup over dense", speedup, border=True)

    times, balance = st.columns(2, gap="large")
    with times:
        st.subheader("From pairs to time", anchor=False)
        if result.expected_ms():
            widgets.plot(speed.expected_times(result), "expected_times")
            st.caption(
                "The two middle bars assume that a pair takes as long as in dense attention. The "
                "green bar is the ideal time. The kernel works in whole rectangles of pairs, called "
                "tiles, so it may execute more than are allowed. The last bar is measured, so it "
                "also holds the cost of short rows, masks and memory traffic."
            )
            if point.is_above_ideal:
                st.markdown(summaries.ABOVE_IDEAL_VERDICT)
        else:
            st.info(widgets.plain(" ".join(tables.gaps([point]))))
    with balance:
        st.subheader("Blocks per row", anchor=False)
        widgets.plot(speed.row_lengths(result), "row_lengths")
        st.caption(
            f"The longest row has {max(rows):,} blocks and the mean row {sum(rows) / len(rows):,.1f}. "
            "The kernel starts long rows first. It splits a very long row among several of the "
            "GPU's multiprocessors, so that the others do not have to wait for it. The kernel's list "
            f"of tiles to visit takes {wording.byte_size(result.metadata_bytes)} for all heads."
        )

    arithmetic, memory = st.columns(2, gap="large")
    with arithmetic:
        st.subheader("Arithmetic", anchor=False)
        figure = speed.against_ceiling(point.forward_tflops or 0, result.ceilings.tflops, "TFLOP/s")
        widgets.plot(figure, "arithmetic")
        st.caption("Operations on executed pairs, against one large matrix product on this card.")
    with memory:
        st.subheader("Memory", anchor=False)
        ceiling = result.ceilings.gigabytes_a_second
        widgets.plot(
            speed.against_ceiling(result.gigabytes_a_second or 0, ceiling, "GB/s"), "memory"
        )
        st.caption(
            "The size of Q, K, V and the output, divided by the kernel's time. The ceiling is the "
            "speed of one large copy on this card. Small tensors stay in the GPU's cache, so they "
            "can exceed it."
        )


def _sweep(sweep: Sweep) -> None:
    st.markdown(f"{SWEEPS[sweep.kind].what_varies} {findings(sweep)}")
    times, gains = st.columns(2, gap="large")
    with times:
        widgets.plot(speed.sweep_times(sweep), "sweep_times")
    with gains:
        widgets.plot(speed.sweep_speedups(sweep), "sweep_speedups")
    for gap in tables.sweep_gaps(sweep):
        st.caption(widgets.plain(gap))
    st.caption(
        "The dense time is that of PyTorch's fastest dense kernel. FlexAttention is PyTorch's own "
        "block-sparse kernel. *Over dense* and *Over Flex* are their times divided by bsviz's time, "
        "and ± shows how much repeated timings vary."
    )
    st.table(tables.sweep_rows(sweep), hide_index=True)


pattern = workspace.pattern()
widgets.heading("Speed", "Fewer pairs do not always mean less time. Where does the speedup go?")
experiment = settings.view(
    "Experiment", "experiment", list(EXPERIMENT_TITLES), EXPERIMENT_TITLES.__getitem__
)
machine = button_jobs.machine()

measured, workload = None, None
if machine.backends["triton"]:
    st.caption(f"The GPU kernel cannot measure your pattern here: {machine.backends['triton']}.")
else:
    is_sweep = experiment != BREAKDOWN
    with st.container(horizontal=True, vertical_alignment="bottom"):
        workload = button_jobs.workload(machine, choose_backend=False, choose_backward=is_sweep)
        flex = is_sweep and settings.toggle(
            "FlexAttention too",
            "flex",
            help="PyTorch's own block-sparse kernel. Compiling and tuning it takes several minutes.",
        )
        run = button_jobs.run(
            experiment, torch_jobs.run_experiment, pattern, experiment, workload, flex
        )
        if st.button("Measure", type="primary", icon=":material/play_arrow:", key="measure"):
            run.start()
    measured = run.latest()

# The user's own pattern comes first. The prediction is drawn last, because it may take a while.
first, second = st.container(), st.container()
with first if measured else second:
    shown = measured.result if measured else recording.shipped().experiment(experiment)
    whose = "your pattern" if _is_for_current_pattern(shown) else "another pattern"
    st.header("Measured" if measured else f"Recorded for {whose}", anchor=False, divider="gray")
    show_result(shown, recorded=not measured)
with second if measured else first:
    subject = "random patterns" if _has_random_patterns(shown) else "your pattern"
    st.header(f"Predicted for {subject}", anchor=False, divider="gray")
    current = measured.result if measured and not measured.is_stale else None
    predicted_speed.show(pattern, experiment, machine, workload, current)
