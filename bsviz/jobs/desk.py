"""Where all visitors hand in their jobs. Equal requests share one job, and then its result."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any

from bsviz.jobs.lane import Job, Lane
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.spec import digest_of

MAX_RESULT_BYTES, MAX_RESULTS = 2**27, 512


class Queue(Enum):
    DEVICE = auto()
    """Everything that uses the GPU or takes a time, one job at a time."""
    QUICK = auto()
    """CPU work that is usually short. What turns out to be long makes way."""
    LONG = auto()


def request_key(value: Any, named: bool = False) -> Hashable:
    """Small, and equal only for arguments that give equal results. A pattern's name and metadata
    count only if `named`."""
    if isinstance(value, Pattern):
        labels = [value.name, value.metadata] if named else []
        # The mask's digest leaves out the order of the rules, which results may refer to.
        return value.digest, digest_of([*(rule.meaning() for rule in value.rules), labels])
    if isinstance(value, Stack):
        return "stack", request_key(value.layers, named)
    if isinstance(value, tuple):
        return tuple(request_key(each, named) for each in value)
    key: Hashable = value
    return key


def usual_lanes() -> dict[Queue, Lane]:
    cores = os.cpu_count() or 1
    workers = min(4, max(1, cores // 4))
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(min(4, cores)))}
    # CPU workers must not touch the card, or they would disturb its timings.
    on_cpu = threads | {"CUDA_VISIBLE_DEVICES": ""}
    long = Lane(workers=workers, environment=on_cpu)
    quick = Lane(workers=workers, environment=on_cpu, overflow=long)
    return {Queue.DEVICE: Lane(), Queue.QUICK: quick, Queue.LONG: long}


class Desk:
    def __init__(self, is_present: Callable[[str], bool] = lambda visitor: True) -> None:
        self._lanes, self._is_present = usual_lanes(), is_present
        self._lock = threading.Lock()
        self._jobs: OrderedDict[Hashable, Job] = OrderedDict()
        self._claims: dict[Job, list[str]] = {}
        """For each unfinished job, the visitor of each request that waits for it."""

    def request(
        self, visitor: str, queue: Queue, function: str, *arguments: Any, seen: Job | None = None
    ) -> Job:
        """A failed job is tried again, and so is `seen`, a result that the visitor wants afresh."""
        key = function, request_key(arguments, named=queue == Queue.DEVICE)
        with self._lock:
            job = self._jobs.get(key)
            if job is None or (job.outcome and (job.outcome.error or job is seen)):
                job = self._jobs[key] = self._lanes[queue].submit(Job(function, arguments, visitor))
            self._jobs.move_to_end(key)
            self._claims.setdefault(job, []).append(visitor)
            self._cancel_the_unwanted()
            self._forget_the_oldest()
            return job

    def withdraw(self, visitor: str, job: Job) -> None:
        """Takes back one request. The job is cancelled if no one else waits for it."""
        with self._lock:
            if visitor in self._claims.get(job, ()):
                self._claims[job].remove(visitor)
            self._cancel_the_unwanted()

    def jobs_ahead_of(self, job: Job) -> int:
        with self._lock:
            self._cancel_the_unwanted()
        return max(lane.jobs_ahead_of(job) for lane in self._lanes.values())

    def _cancel_the_unwanted(self) -> None:
        """A visitor who has closed the page no longer counts."""
        for job, visitors in self._claims.items():
            if not job.outcome and not any(map(self._is_present, visitors)):
                for lane in self._lanes.values():
                    lane.cancel(job)
        self._claims = {job: visitors for job, visitors in self._claims.items() if not job.outcome}

    def _forget_the_oldest(self) -> None:
        sizes = {key: job.outcome.nbytes for key, job in self._jobs.items() if job.outcome}
        count, total = len(sizes), sum(sizes.values())
        for key, size in sizes.items():
            if count <= MAX_RESULTS and total <= MAX_RESULT_BYTES:
                break
            del self._jobs[key]
            count, total = count - 1, total - size
