"""Where all visitors hand in their jobs. Equal requests share one job, and then its result."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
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
    def __init__(self, lanes: dict[Queue, Lane] | None = None) -> None:
        self._lanes = lanes or usual_lanes()
        self._lock = threading.Lock()
        self._jobs: OrderedDict[Hashable, Job] = OrderedDict()
        self._claims: dict[Job, int] = {}
        """How many requests wait for each unfinished job."""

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
            self._claims[job] = self._claims.get(job, 0) + 1
            self._forget_the_oldest()
            return job

    def withdraw(self, job: Job) -> None:
        """Takes back one request. The job is cancelled if that was the last."""
        with self._lock:
            self._claims[job] = self._claims.get(job, 1) - 1
            if not self._claims[job]:
                for lane in self._lanes.values():
                    lane.cancel(job)

    def jobs_ahead_of(self, job: Job) -> int:
        return max(lane.jobs_ahead_of(job) for lane in self._lanes.values())

    def _forget_the_oldest(self) -> None:
        self._claims = {job: count for job, count in self._claims.items() if not job.outcome}
        sizes = {key: job.outcome.nbytes for key, job in self._jobs.items() if job.outcome}
        count, total = len(sizes), sum(sizes.values())
        for key, size in sizes.items():
            if count <= MAX_RESULTS and total <= MAX_RESULT_BYTES:
                break
            del self._jobs[key]
            count, total = count - 1, total - size
