"""A queue in front of one worker process. Its jobs never overlap, so timings do not either."""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from bsviz.jobs.worker import Outcome, Update
from bsviz_kernels.child import Child, ChildExitedError

DEFAULT_TIME_LIMIT_SECONDS = 600
CANCELLED = "The job was cancelled."


@dataclass(eq=False)
class Job:
    function: str
    """"module:name", so that only the worker imports it. It must take a `report` argument."""
    arguments: tuple[Any, ...]
    update: Update = field(default_factory=lambda: Update(0, "Starting the worker"))
    outcome: Outcome | None = None
    finished: threading.Event = field(default_factory=threading.Event)


class Lane:
    def __init__(self, time_limit_seconds: float = DEFAULT_TIME_LIMIT_SECONDS) -> None:
        self._time_limit = time_limit_seconds
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._running: Job | None = None
        self._worker: Child | None = None
        threading.Thread(target=self._dispatch, daemon=True).start()

    def submit(self, function: str, *arguments: Any) -> Job:
        job = Job(function, arguments)
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        return job

    def jobs_ahead_of(self, job: Job) -> int:
        with self._changed:
            if job not in self._waiting:
                return 0
            return self._waiting.index(job) + (self._running is not None)

    def cancel(self, job: Job, reason: str = CANCELLED) -> None:
        self._finish(job, Outcome(error=reason, spoils_worker=True))

    def _finish(self, job: Job, outcome: Outcome) -> None:
        with self._changed:
            if job.outcome is not None:
                return
            if job in self._waiting:
                self._waiting.remove(job)
            elif outcome.spoils_worker and self._worker:
                self._worker.kill()
            if job is self._running:
                self._running = None
            job.outcome = outcome
            job.finished.set()

    def _dispatch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                job = self._running = self._waiting.popleft()
            late = f"The job was stopped at the time limit of {self._time_limit:g} s."
            timer = threading.Timer(self._time_limit, self.cancel, (job, late))
            timer.daemon = True
            timer.start()
            try:
                outcome = self._run(job)
            except ChildExitedError as error:
                cause = f"The worker stopped, perhaps for lack of memory. {error}"
                outcome = Outcome(error=cause)
            except Exception as error:
                outcome = Outcome(None, f"The job could not be run: {error}", True)
            timer.cancel()
            self._finish(job, outcome)

    def _run(self, job: Job) -> Outcome:
        with self._changed:
            if job.outcome is not None:
                return job.outcome
            if self._worker is None or not self._worker.alive:
                self._worker = Child("bsviz.jobs")
            worker = self._worker
        worker.send((job.function, job.arguments))
        while isinstance(message := worker.receive(), Update):
            job.update = message
        assert isinstance(message, Outcome)
        return message
