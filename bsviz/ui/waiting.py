"""Shows a job's progress until it ends. Any click interrupts the wait, and the job goes on."""

from typing import Any

import streamlit as st

from bsviz import wording
from bsviz.jobs.lane import Job, Lane
from bsviz.jobs.worker import Outcome
from bsviz.ui import widgets

_POLL_SECONDS = 0.15


def outcome(lane: Lane, job: Job, cancel_key: str | None = None) -> Outcome:
    place = st.empty()
    if not job.finished.is_set():
        with place.container(horizontal=True, vertical_alignment="center"):
            bar = st.progress(0.0)
            if cancel_key:
                st.button("Cancel", key=cancel_key, on_click=lane.cancel, args=(job,))
        while not job.finished.wait(_POLL_SECONDS):
            ahead = lane.jobs_ahead_of(job)
            queued = f"Waiting for {wording.counted(ahead, 'job')} ahead of this one"
            bar.progress(min(1.0, job.update.fraction), queued if ahead else job.update.message)
        place.empty()
    assert job.outcome
    return job.outcome


def result_or_stop(lane: Lane, job: Job) -> Any:
    ended = outcome(lane, job)
    if ended.error:
        widgets.error(ended.error)
        st.stop()
    return ended.result
