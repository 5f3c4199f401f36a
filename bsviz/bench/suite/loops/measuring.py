"""Checks and times every contender of every loop, in worker processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from bsviz.bench.baselines import NotMeasuredError, require_match
from bsviz.bench.checker import FormulaChecker
from bsviz.bench.machine import best_device, seeded_tensors, stored_by_token
from bsviz.bench.records import Timing
from bsviz.bench.suite.loops import cases, choosing, decoding, host_time, nsa
from bsviz.bench.suite.loops.method import Method, dense_causal
from bsviz.bench.suite.measuring import ceilings, stamp
from bsviz.bench.suite.records import (
    DENSE,
    FLEX,
    FUSED,
    NSA,
    OURS,
    SLICED,
    VARLEN,
    Loop,
    LoopPoint,
    Loops,
)
from bsviz.bench.suite.workers import Workers, rank
from bsviz.bench.timing import as_call, measure_host, measure_steps
from bsviz.compute.backends import resolve
from bsviz.progress import Report, silent

Methods = Callable[[Loop, Tensor, Tensor], list[Method]]
"""Takes a loop, q and k. Gives one contender's methods, of which the fastest counts."""

# For each kind of loop and contender, its jobs. Methods that are slow to compile have one each.
_JOBS: dict[tuple[str, str], list[Methods]] = {
    (cases.DECODE_BLOCKS, OURS): [decoding.chosen_blocks],
    (cases.DECODE_BLOCKS, DENSE): [decoding.whole_cache],
    (cases.DECODE_WINDOW, OURS): [decoding.window_pattern],
    (cases.DECODE_WINDOW, SLICED): [decoding.sliced_cache],
    (cases.DECODE_WINDOW, DENSE): [decoding.whole_cache],
    (cases.TOP_BLOCKS, OURS): [choosing.choose_and_attend],
    (cases.TOP_BLOCKS, FUSED): [partial(choosing.choose_and_attend, deterministic=False)],
    (cases.TOP_BLOCKS, FLEX): [
        partial(choosing.choose_and_flex, variant=at) for at in range(len(choosing.FLEX_VARIANTS))
    ],
    (cases.PER_TOKEN, OURS): [choosing.per_token],
    (cases.PER_TOKEN, NSA): [nsa.per_token],
    (cases.PER_TOKEN, DENSE): [dense_causal],
    (cases.DOCUMENTS, OURS): [host_time.new_pattern],
    (cases.DOCUMENTS, VARLEN): [host_time.new_offsets],
    (cases.SMALL_CALL, OURS): [host_time.small_call],
    (cases.SMALL_CALL, DENSE): [host_time.small_sdpa],
}
_TRAINING_TENSORS = 8


@dataclass
class LoopJob:
    loop: Loop
    contender: str
    methods: Methods
    _right: set[str] = field(default_factory=set)
    """The names of the methods that matched the reference."""

    @property
    def gpu_bytes(self) -> int:
        workload = self.loop.workload
        size = workload.tensor_bytes(self.loop.tokens)
        is_decoding = cases.KINDS[self.loop.kind].is_decoding
        return 2 * size // workload.group if is_decoding else _TRAINING_TENSORS * size

    def _each_method(self) -> Iterator[tuple[Method, list[Tensor]]]:
        loop = self.loop
        queries = 1 if cases.KINDS[loop.kind].is_decoding else loop.tokens
        tensors = seeded_tensors(loop.workload, queries, loop.tokens, best_device())
        for method in self.methods(loop, *tensors[:2]):
            yield method, stored_by_token(tensors) if method.by_token else tensors

    def _check(self) -> None:
        failures: list[Exception] = []
        for method, tensors in self._each_method():
            checker = FormulaChecker(method.allows, self.loop.workload, tensors)
            try:
                with method.settings():
                    require_match(checker, method.steps[0])
                self._right.add(method.name)
            except torch.OutOfMemoryError:
                raise
            except (NotMeasuredError, RuntimeError) as failure:
                # An SDPA back end may refuse these shapes, while another takes them.
                failures.append(failure)
        if not self._right:
            raise failures[0]

    def prepare(self) -> None:
        if self.contender == NSA:
            # Its first call tunes it by timing, so that call must wait until the GPU is quiet.
            nsa.load()
        else:
            self._check()

    def measure(self) -> Timing:
        if not self._right:
            self._check()
        measure = measure_host if cases.KINDS[self.loop.kind].host_time else measure_steps
        timings = []
        for method, tensors in self._each_method():
            if method.name in self._right:
                calls = [as_call(step, tensors) for step in method.steps]
                with method.settings():
                    timings.append(measure(method.name, calls, best_device()))
        return min(timings, key=rank)


def measure_loops(loops: Sequence[Loop], flex: bool, report: Report) -> list[LoopPoint]:
    jobs = [
        LoopJob(loop, contender, methods)
        for loop in loops
        for contender in (OURS, FUSED, *cases.KINDS[loop.kind].peers)
        for methods in _JOBS.get((loop.kind, contender), [])
        if (flex or contender != FLEX) and (loop.workload.backward or contender != FUSED)
    ]
    # The slowest to compile start first.
    jobs.sort(key=lambda job: (job.contender not in (FLEX, OURS), not job.loop.workload.backward))
    report(0, "Starting the compilers")
    with Workers(job.gpu_bytes for job in jobs) as workers:
        started = workers.start(job for job in jobs if job.contender in (FLEX, OURS))
        if nsa.is_installed():
            for job in [job for job in jobs if job.contender == NSA][:1]:
                workers.start(nsa.CompileJob(job.loop, at) for at in range(nsa.MOST_CONFIGS))
        started += workers.start(jobs[len(started) :])
        results = workers.results(started, report)
    found: dict[Loop, dict[str, list[Timing | str]]] = {loop: {} for loop in loops}
    for job, result in zip(jobs, results, strict=True):
        found[job.loop].setdefault(job.contender, []).append(result)
    points = []
    for loop, by_contender in found.items():
        points.append(LoopPoint(loop, cases.KINDS[loop.kind].host_time, cases.bytes_read(loop)))
        for contender, candidates in by_contender.items():
            points[-1].store(contender, min(candidates, key=rank))
    return points


def run_loops(flex: bool = True, report: Report = silent) -> Loops:
    loops = cases.standard_loops()
    workload = loops[0].workload
    resolve("triton", best_device(), getattr(torch, workload.dtype), workload.head_size)
    points = measure_loops(loops, flex, report)
    return Loops(stamp("fla-core"), ceilings(workload.dtype), points)
