"""Jobs that a visitor starts with a button, and the workload that the kernel's jobs take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, TypeVarTuple

import streamlit as st

from bsviz.bench.records import BACKEND_TITLES, DTYPE_BYTES, Machine, Workload, usual_workload
from bsviz.jobs import torch_jobs
from bsviz.jobs.manager import Queue, request_key
from bsviz.ui import widgets
from bsviz.ui.state import notices, page_jobs, settings

Source = TypeVar("Source")
Inputs = TypeVarTuple("Inputs")
Result = TypeVar("Result")

_machines: list[Machine] = []


def machine() -> Machine:
    """What the worker's machine can run. It is asked once, so that no later page has to queue."""
    if not _machines:
        _machines.append(page_jobs.result(torch_jobs.describe_machine, queue=Queue.DEVICE))
    return _machines[0]


@dataclass(frozen=True)
class _Started:
    source: Any
    inputs: tuple[Any, ...]
    ticket: page_jobs.Ticket


@dataclass(frozen=True)
class Finished(Generic[Source, Result]):
    source: Source
    """The pattern or stack that the result is for."""
    result: Result
    is_stale: bool
    """The source or the inputs have changed since."""


@dataclass(frozen=True)
class Run(Generic[Source, Result]):
    """A job, with the pattern or stack and the other inputs that are on the screen now."""

    key: str
    function: Callable[..., Result]
    source: Source
    inputs: tuple[Any, ...]
    queue: Queue

    def start(self) -> None:
        """Withdraws the visitor's unfinished job with this key, unless the two are equal."""
        earlier = st.session_state.get(f"{self.key}_pending")
        # A time that was measured for someone else, minutes ago, must not pass for a new one.
        fresh = self.queue == Queue.DEVICE
        ticket = page_jobs.ticket(self.queue, self.function, self.source, *self.inputs, fresh=fresh)
        if earlier:
            earlier.ticket.withdraw()
        st.session_state[f"{self.key}_pending"] = _Started(self.source, self.inputs, ticket)

    def latest(self, keep_stale: bool = True) -> Finished[Source, Result] | None:
        """Waits for the visitor's job, and gives their last good result with this key."""
        with st.container():
            if pending := st.session_state.get(f"{self.key}_pending"):
                ended = page_jobs.outcome(pending.ticket)
                del st.session_state[f"{self.key}_pending"]
                if ended.error:
                    page_jobs.show_failure(ended.error)
                else:
                    st.session_state[f"{self.key}_done"] = pending
        done: _Started | None = st.session_state.get(f"{self.key}_done")
        if done is None or done.ticket.job.outcome is None:
            return None
        source_changed = request_key(done.source) != request_key(self.source)
        if is_stale := source_changed or done.inputs != self.inputs:
            if not keep_stale:
                return None
            _stale("the pattern has" if source_changed else "the settings have")
        return Finished(done.source, done.ticket.job.outcome.result, is_stale)


def run(
    key: str,
    function: Callable[[Source, *Inputs], Result],
    source: Source,
    *inputs: *Inputs,
    queue: Queue = Queue.DEVICE,
) -> Run[Source, Result]:
    """Describes the job without starting it. Mypy checks the inputs against the function."""
    return Run(key, function, source, inputs, queue)


def _stale(what: str) -> None:
    message = f"**Stale:** {what} changed since this result was measured. Run it again."
    notices.warn(message, icon=":material/history:")


def workload(host: Machine, choose_backend: bool = True, choose_backward: bool = True) -> Workload:
    """Draws its widgets into the current container."""
    usual = usual_workload(host.has_gpu)
    batch = settings.number("Batch", "batch", usual.batch, 1, 1024, width=122)
    heads = settings.number("Heads", "heads", usual.heads, 1, 256, width=122)
    head_size = settings.number(
        "Head size", "head_size", usual.head_size, 16, 256, step=16, width=122
    )
    dtype = settings.select("Dtype", "dtype", list(DTYPE_BYTES), usual.dtype, width=110)
    backend = _backend(host) if choose_backend else "auto"
    backward = choose_backward and settings.toggle("Backward too", "backward")
    return Workload(batch, heads, head_size, dtype, backward, backend)


def _backend(host: Machine) -> str:
    return settings.select(
        "Back end",
        "backend",
        ["auto", *(name for name, obstacle in host.backends.items() if obstacle is None)],
        format_func=lambda name: BACKEND_TITLES.get(name, "Automatic"),
        help="Automatic takes the GPU if there is one. Without one it takes Triton's interpreter "
        "for small jobs, and block-wise PyTorch for larger ones.",
        width=250,
    )


def machine_note(host: Machine) -> None:
    if obstacle := host.backends["triton"]:
        st.caption(
            f"The GPU kernel cannot run here: {obstacle}. Runs use {widgets.plain(host.device)}."
        )
    else:
        st.caption(f"Runs use {widgets.plain(host.device)}.")
