"""Asks for a workload, and runs torch jobs on the one worker that all visitors share."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import streamlit as st

from bsviz.compute.records import BACKEND_TITLES, DTYPE_BYTES, Machine, Workload, usual_workload
from bsviz.jobs.lane import CANCELLED, Job, Lane
from bsviz.pattern import Pattern
from bsviz.ui import waiting, widgets

_machine_jobs: list[Job] = []


@cache
def lane() -> Lane:
    return Lane()


def machine() -> Machine:
    """What the worker's machine can run. It is asked once, or again if that failed."""
    if not _machine_jobs or ((ended := _machine_jobs[0].outcome) and ended.error):
        _machine_jobs[:] = [lane().submit("bsviz.compute.machine:describe_machine")]
    found: Machine = waiting.result_or_stop(lane(), _machine_jobs[0])
    return found


@dataclass(frozen=True)
class Run:
    """A job, with the pattern and the settings that it was started for."""

    pattern: Pattern
    settings: Any
    job: Job


def start(key: str, function: str, pattern: Pattern, *settings: Any) -> None:
    """Starts the visitor's job of this kind. One that is still going makes way, unless it is equal."""
    earlier: Run | None = st.session_state.get(f"{key}_pending")
    if earlier and not earlier.job.finished.is_set():
        if (earlier.pattern.digest, earlier.settings) == (pattern.digest, settings):
            return
        lane().cancel(earlier.job)
    job = lane().submit(function, pattern, *settings)
    st.session_state[f"{key}_pending"] = Run(pattern, settings, job)


def latest(
    key: str, pattern: Pattern, *settings: Any, keep_stale: bool = True
) -> tuple[Pattern, Any] | None:
    """Waits for the visitor's job, and gives the last good result with the pattern it is for."""
    with st.container():
        if pending := st.session_state.get(f"{key}_pending"):
            ended = waiting.outcome(lane(), pending.job, cancel_key=f"{key}_cancel")
            del st.session_state[f"{key}_pending"]
            if ended.error == CANCELLED:
                st.info(CANCELLED)
            elif ended.error:
                widgets.error(ended.error)
            else:
                st.session_state[f"{key}_done"] = pending
        done: Run | None = st.session_state.get(f"{key}_done")
        if done is None or done.job.outcome is None:
            return None
        if not keep_stale and (done.pattern.digest, done.settings) != (pattern.digest, settings):
            return None
        if done.pattern.digest != pattern.digest:
            _stale("the pattern has")
        elif done.settings != settings:
            _stale("the settings have")
    return done.pattern, done.job.outcome.result


def _stale(what: str) -> None:
    message = f"**Stale:** {what} changed since this result was measured. Run it again."
    st.warning(message, icon=":material/history:")


def workload(host: Machine, choose_backend: bool = True, choose_backward: bool = True) -> Workload:
    """Draws its widgets into the current container."""
    usual = usual_workload(host.has_gpu)
    keep: dict[str, Any] = {"persist_state": "session", "width": 122}
    batch = st.number_input("Batch", 1, 1024, usual.batch, key="batch", **keep)
    heads = st.number_input("Heads", 1, 256, usual.heads, key="heads", **keep)
    head_size = st.number_input("Head size", 16, 256, usual.head_size, 16, key="head_size", **keep)
    dtypes = list(DTYPE_BYTES)
    dtype = st.selectbox("Dtype", dtypes, dtypes.index(usual.dtype), key="dtype", **keep)
    backend = _backend(host) if choose_backend else "auto"
    backward = choose_backward and st.toggle(
        "Backward too", key="backward", persist_state="session"
    )
    return Workload(batch, heads, head_size, dtype, backward, backend)


def _backend(host: Machine) -> str:
    return st.selectbox(
        "Back end",
        ["auto", *(name for name, obstacle in host.backends.items() if obstacle is None)],
        format_func=lambda name: BACKEND_TITLES.get(name, "Automatic"),
        key="backend",
        help="Automatic takes the GPU if there is one. Without one it takes Triton's interpreter "
        "for small jobs, and block-wise PyTorch for larger ones.",
        persist_state="session",
        width=250,
    )


def machine_note(host: Machine) -> None:
    if obstacle := host.backends["triton"]:
        st.caption(
            f"The GPU kernel cannot run here: {obstacle}. Runs use {widgets.plain(host.device)}."
        )
    else:
        st.caption(f"Runs use {widgets.plain(host.device)}.")
