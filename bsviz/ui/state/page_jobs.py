"""Starts jobs for a page and waits for them, with a progress bar and a Cancel button.

A *ticket* is one visitor's request for a job, which several visitors may share. Any click interrupts
the wait, but the job goes on.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

import streamlit as st
from streamlit import runtime
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx

from bsviz import wording
from bsviz.jobs.manager import JobManager, Queue, request_key
from bsviz.jobs.pool import CANCELLED, Job, Wait
from bsviz.jobs.worker import Outcome
from bsviz.ui import widgets
from bsviz.ui.turns import turns

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_QUIET_SECONDS, _POLL_SECONDS = 0.2, 0.5
_managers: list[JobManager] = []
_opening = threading.Lock()


def _visitor() -> str:
    context = get_script_run_ctx()
    return context.session_id if context else ""


def _is_present(visitor: str) -> bool:
    return not runtime.exists() or bool(runtime.get_instance().is_active_session(visitor))


def manager() -> JobManager:
    # A second manager would mean a second GPU queue, so two first visitors must not both make one.
    with _opening:
        if not _managers:
            _managers.append(JobManager(_is_present))
    return _managers[0]


@dataclass
class Ticket:
    key: Hashable
    job: Job
    withdrawn: bool = False

    @property
    def has_ended(self) -> bool:
        return self.withdrawn or self.job.finished.is_set()

    def withdraw(self) -> None:
        if not self.has_ended:
            self.withdrawn = True
            manager().withdraw(_visitor(), self.job)


def key_of(function: Callable[..., Any], *arguments: Any) -> Hashable:
    return function, request_key(arguments)


def ticket(
    queue: Queue, function: Callable[[*Arguments], Any], *arguments: *Arguments, fresh: bool = False
) -> Ticket:
    job = manager().request(_visitor(), queue, function, *arguments, fresh=fresh)
    return Ticket(key_of(function, *arguments), job)


def queue_text(wait: Wait) -> str:
    text = f"In the queue, behind {wording.counted(wait.jobs_ahead, 'job')}"
    if wait.seconds is None:
        return text
    return f"{text}. It should start in about {wording.duration(wait.seconds)}."


def _progress(job: Job) -> tuple[float, str]:
    wait = manager().wait_for(job)
    text = queue_text(wait) if wait.jobs_ahead else widgets.plain(job.update.message)
    return round(min(1.0, job.update.fraction), 2), text


def show_progress(own: Ticket) -> DeltaGenerator:
    """Draws the job's bar and its Cancel button, and gives the bar."""
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        bar = st.progress(*_progress(own.job))
        st.button("Cancel", key=f"cancel_{id(own)}", on_click=own.withdraw)
    return bar


def _follow(own: Ticket) -> None:
    job = own.job
    # A job that ends at once should not flash a bar.
    if job.finished.wait(_QUIET_SECONDS):
        return
    # At the bottom of the window it is always in view, and shifts nothing on the page.
    with (place := st.bottom.empty()):
        bar = show_progress(own)
    while not job.finished.wait(_POLL_SECONDS):
        bar.progress(*_progress(job))
    place.empty()


def outcome(own: Ticket) -> Outcome:
    if own.withdrawn:
        return Outcome(error=CANCELLED)
    if not own.job.finished.is_set():
        with turns.given_up():
            _follow(own)
    assert own.job.outcome
    return own.job.outcome


def show_failure(message: str) -> None:
    if message == CANCELLED:
        st.info(CANCELLED)
    else:
        widgets.error(message)


def _tickets() -> dict[str, Ticket]:
    """By slot, the jobs that pages started by themselves and not at the press of a button."""
    found: dict[str, Ticket] = st.session_state.setdefault("tickets", {})
    return found


def withdraw_unneeded(needed: Ticket | None = None) -> None:
    """A page waits for one job at a time, so any other unfinished one is for an earlier page."""
    tickets = _tickets()
    for slot, own in list(tickets.items()):
        if own is not needed and (own.withdrawn or not own.job.finished.is_set()):
            own.withdraw()
            del tickets[slot]


def attempt(
    function: Callable[[*Arguments], Any],
    *arguments: *Arguments,
    slot: str,
    queue: Queue = Queue.QUICK,
) -> Outcome:
    """Runs the job and waits for it. It replaces the visitor's earlier job in that slot."""
    tickets = _tickets()
    own = tickets.get(slot)
    if own is None or own.key != key_of(function, *arguments):
        if own:
            own.withdraw()
        own = tickets[slot] = ticket(queue, function, *arguments)
    if not own.job.finished.is_set():
        withdraw_unneeded(own)
    return outcome(own)


def forget(slot: str) -> None:
    _tickets().pop(slot, None)


def result(
    function: Callable[[*Arguments], Result],
    *arguments: *Arguments,
    slot: str = "",
    queue: Queue = Queue.QUICK,
) -> Result:
    """Like `attempt`. If the job fails or is cancelled, the page ends here and shows the cause.

    A page that calls one function several times gives each call its own `slot`.
    """
    slot = slot or function.__name__
    ended = attempt(function, *arguments, slot=slot, queue=queue)
    if ended.error:
        with st.bottom, st.container(horizontal=True, vertical_alignment="center", wrap=False):
            show_failure(ended.error)
            # The same input would be refused again.
            if not ended.is_refusal:
                st.button("Try again", f"{slot}_again", on_click=forget, args=(slot,))
        st.stop()
    found: Result = ended.result
    return found
