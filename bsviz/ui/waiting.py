"""A visitor's claim on a job: its progress, its place in the queue and a way to cancel it.

Any click interrupts the wait, and the job goes on.
"""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx

from bsviz import wording
from bsviz.jobs.desk import Desk, Queue, request_key
from bsviz.jobs.lane import CANCELLED, Job
from bsviz.jobs.worker import Outcome
from bsviz.ui import widgets
from bsviz.ui.turns import turns

_POLL_SECONDS = 0.2
_desks: list[Desk] = []
_opening = threading.Lock()


def _visitor() -> str:
    context = get_script_run_ctx()
    return context.session_id if context else ""


def _is_present(visitor: str) -> bool:
    return not runtime.exists() or bool(runtime.get_instance().is_active_session(visitor))


def desk() -> Desk:
    # A second desk would mean a second GPU queue, so two first visitors must not both make one.
    with _opening:
        if not _desks:
            _desks.append(Desk(_is_present))
    return _desks[0]


@dataclass
class Ticket:
    key: Hashable
    job: Job
    withdrawn: bool = False

    def withdraw(self) -> None:
        if not self.withdrawn and not self.job.finished.is_set():
            self.withdrawn = True
            desk().withdraw(_visitor(), self.job)


def key_of(function: str, *arguments: Any) -> Hashable:
    return function, request_key(arguments)


def ticket(queue: Queue, function: str, *arguments: Any, seen: Job | None = None) -> Ticket:
    job = desk().request(_visitor(), queue, function, *arguments, seen=seen)
    return Ticket(key_of(function, *arguments), job)


def _follow(claim: Ticket, place: DeltaGenerator, cancel_key: str) -> None:
    job = claim.job
    # A job that ends at once should not flash a bar.
    if job.finished.wait(_POLL_SECONDS):
        return
    with place.container(horizontal=True, vertical_alignment="center"):
        bar = st.progress(0.0)
        st.button("Cancel", key=cancel_key, on_click=claim.withdraw)
    while not job.finished.is_set():
        ahead = desk().jobs_ahead_of(job)
        queued = f"In the queue, behind {wording.counted(ahead, 'job')}"
        bar.progress(
            min(1.0, job.update.fraction), queued if ahead else widgets.plain(job.update.message)
        )
        job.finished.wait(_POLL_SECONDS)
    place.empty()


def outcome(claim: Ticket, cancel_key: str) -> Outcome:
    place = st.empty()
    if claim.withdrawn:
        return Outcome(error=CANCELLED)
    if not claim.job.finished.is_set():
        with turns.given_up():
            _follow(claim, place, cancel_key)
    assert claim.job.outcome
    return claim.job.outcome


def show_failure(message: str) -> None:
    if message == CANCELLED:
        st.info(CANCELLED)
    else:
        widgets.error(message)


def result(slot: str, function: str, *arguments: Any, queue: Queue = Queue.QUICK) -> Any:
    """Computes in a worker, unasked, and replaces the visitor's earlier job in that slot.

    If it fails or is cancelled, the page ends here with the cause and a way to try again.
    """
    name = f"ticket_{slot}"
    earlier: Ticket | None = st.session_state.get(name)
    if earlier is None or earlier.key != key_of(function, *arguments):
        if earlier:
            earlier.withdraw()
        st.session_state[name] = ticket(queue, function, *arguments)
    with st.container():
        ended = outcome(st.session_state[name], f"{slot}_cancel")
        if ended.error:
            show_failure(ended.error)
            st.button(
                "Try again", f"{slot}_again", on_click=lambda: st.session_state.pop(name, None)
            )
            st.stop()
    return ended.result
