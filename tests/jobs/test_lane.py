import os
import time

import pytest

from bsviz.jobs.lane import Lane


def outcome(job):
    assert job.finished.wait(60)
    return job.outcome


def started(job):
    deadline = time.monotonic() + 60
    while job.update.fraction == 0 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert job.update.message.startswith("asleep")
    return job


@pytest.mark.parametrize(
    ("how", "message", "keeps_worker"),
    [
        ("refused", "the cause", True),
        ("memory", "out of memory", False),
        ("fault", "RuntimeError: the cause", False),
        ("killed", "The worker stopped", False),
    ],
)
def test_a_failure_costs_only_its_own_job(how, message, keeps_worker):
    lane = Lane()
    jobs = [lane.submit("chores:process_id"), lane.submit("chores:fail", how)]
    before, failed, after = map(outcome, [*jobs, lane.submit("chores:process_id")])
    assert message in failed.error
    assert after.result not in (None, os.getpid())
    assert (before.result == after.result) == keeps_worker


def test_jobs_wait_their_turn_and_can_be_cancelled():
    lane = Lane()
    running = started(lane.submit("chores:sleep", 600))
    waiting, last = lane.submit("chores:sleep", 600), lane.submit("chores:sleep", 0)
    assert [lane.jobs_ahead_of(job) for job in (running, waiting, last)] == [0, 1, 2]
    lane.cancel(waiting)
    assert not running.finished.is_set()
    lane.cancel(running)
    assert outcome(running).error == outcome(waiting).error == "The job was cancelled."
    assert outcome(last).result == 0


def test_a_job_is_stopped_at_the_time_limit():
    assert "time limit of 0.5 s" in outcome(Lane(0.5).submit("chores:sleep", 600)).error
