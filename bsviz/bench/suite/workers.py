"""Worker processes that compile many contenders in parallel, and then time them one at a time."""

import itertools
import math
import os
import queue
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Any, Protocol, Self

import torch

from bsviz.bench.baselines import NotMeasuredError
from bsviz.bench.records import CUT_SHORT, Timing
from bsviz.progress import Report
from bsviz_kernels.child import Child, ChildExitedError, connect

MAX_WORKERS = 16
_PROCESS_BYTES = 2**30
_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
# Each set of options is one more compilation of FlexAttention, and PyTorch allows 8 by default.
_RECOMPILE_LIMIT = 4096


class Job(Protocol):
    """A picklable piece of work. Both methods run on the same object, in the same worker.

    Either raises `NotMeasuredError` to say why there is no result.
    """

    def prepare(self) -> None:
        """Compiles and checks, while other jobs use the GPU too. It must keep no large tensor."""

    def measure(self) -> Any:
        """Runs while nothing else does."""


Started = Future[tuple[Child, int, str | None]]
"""The worker that has prepared a job, the job's number, and the reason if it failed."""


def rank(found: Timing | str) -> float:
    """Orders one contender's results, so that the first is the one to report.

    That is the fastest, unless one was cut short: the best of only some candidates could make the
    contender look slower than it is.
    """
    if isinstance(found, Timing):
        return found.median_ms
    return -math.inf if found == CUT_SHORT else math.inf


def _worker_count(job_bytes: Iterable[int]) -> int:
    """As many workers as there are cores, if that many of the largest jobs fit on the GPU."""
    largest = sorted(job_bytes, reverse=True)[: min(MAX_WORKERS, os.cpu_count() or 1)]
    if not torch.cuda.is_available():
        return max(1, len(largest))
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    totals = itertools.accumulate(size + _PROCESS_BYTES for size in largest)
    return max(1, sum(total <= free for total in totals))


class Workers:
    """`job_bytes` estimates the GPU memory of each job that may run at the same time."""

    def __init__(self, job_bytes: Iterable[int]) -> None:
        count = _worker_count(job_bytes)
        self._children: list[Child] = []
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(count)
        self._numbers = itertools.count()
        self._preparing: list[Started] = []
        for _ in range(count):
            self._idle.put(self._new_child())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill_nowait()
        for child in self._children:
            child.kill()

    def _new_child(self) -> Child:
        child = Child("bsviz.bench.suite.workers", _ENVIRONMENT)
        self._children.append(child)
        return child

    @staticmethod
    def _ask(child: Child, number: int, job: Job | None) -> Any:
        try:
            child.send((number, job))
            return child.receive()
        except ChildExitedError:
            return CUT_SHORT

    def _prepare(self, number: int, job: Job) -> tuple[Child, int, str | None]:
        child = self._idle.get()
        try:
            if not child.alive:
                child = self._new_child()
            return child, number, self._ask(child, number, job)
        finally:
            self._idle.put(child)

    def start(self, jobs: Iterable[Job]) -> list[Started]:
        """Begins to prepare the jobs, in order, and does not wait for them."""
        started = [self._threads.submit(self._prepare, next(self._numbers), job) for job in jobs]
        self._preparing += started
        return started

    def results(self, started: Sequence[Started], report: Report) -> list[Any]:
        """Waits until every worker is idle. Gives each job's result, or the reason that it has none."""
        preparing, self._preparing = self._preparing, []
        for done, _ in enumerate(as_completed(preparing)):
            report(0.8 * done / len(preparing), "Compiling and checking")
        results = []
        for done, future in enumerate(started):
            report(0.8 + 0.2 * done / len(started), f"Timing {done + 1} of {len(started)}")
            child, number, failure = future.result()
            results.append(failure or self._ask(child, number, None))
        return results


def _attempt(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except (torch.OutOfMemoryError, MemoryError):
        return CUT_SHORT
    except NotMeasuredError as reason:
        return str(reason)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _serve() -> None:
    requests, reply = connect()
    warnings.simplefilter("ignore")
    torch.compiler.config.recompile_limit = _RECOMPILE_LIMIT
    torch.compiler.config.accumulated_recompile_limit = _RECOMPILE_LIMIT
    jobs: dict[int, Job] = {}
    for number, job in requests:
        found = _attempt(jobs.setdefault(number, job).prepare if job else jobs.pop(number).measure)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        reply(found)


if __name__ == "__main__":
    _serve()
