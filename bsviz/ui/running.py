"""Jobs that a visitor starts with a button, and the workload that the kernel's jobs take."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from bsviz.compute.records import BACKEND_TITLES, DTYPE_BYTES, Machine, Workload, usual_workload
from bsviz.jobs.desk import Queue, request_key
from bsviz.ui import waiting, widgets

_machines: list[Machine] = []


def machine() -> Machine:
    """What the worker's machine can run. Kept for good, so that no page queues for it twice."""
    if not _machines:
        function = "bsviz.compute.machine:describe_machine"
        _machines.append(waiting.result("machine", function, queue=Queue.DEVICE))
    return _machines[0]


@dataclass(frozen=True)
class Run:
    """A job, with the pattern or stack and the settings that it was started for."""

    source: Any
    settings: Any
    ticket: waiting.Ticket


def start(
    key: str, function: str, source: Any, *settings: Any, queue: Queue = Queue.DEVICE
) -> None:
    """Starts the visitor's job of this kind. One that is still going makes way, unless it is equal."""
    earlier: Run | None = st.session_state.get(f"{key}_pending")
    done: Run | None = st.session_state.get(f"{key}_done")
    ticket = waiting.ticket(
        queue, function, source, *settings, seen=done.ticket.job if done else None
    )
    if earlier:
        earlier.ticket.withdraw()
    st.session_state[f"{key}_pending"] = Run(source, settings, ticket)


def latest(
    key: str, source: Any, *settings: Any, keep_stale: bool = True
) -> tuple[Any, Any] | None:
    """Waits for the visitor's job, and gives the last good result with the source it is for."""
    with st.container():
        if pending := st.session_state.get(f"{key}_pending"):
            ended = waiting.outcome(pending.ticket, cancel_key=f"{key}_cancel")
            del st.session_state[f"{key}_pending"]
            if ended.error:
                waiting.show_failure(ended.error)
            else:
                st.session_state[f"{key}_done"] = pending
        done: Run | None = st.session_state.get(f"{key}_done")
        if done is None or done.ticket.job.outcome is None:
            return None
        changed = request_key(done.source) != request_key(source)
        if changed or done.settings != settings:
            if not keep_stale:
                return None
            _stale("the pattern has" if changed else "the settings have")
    return done.source, done.ticket.job.outcome.result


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
