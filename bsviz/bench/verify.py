"""Checks a back end against the float64 reference, and measures what the pattern itself changes."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from bsviz.bench.checker import Band, Checker, Head, Results
from bsviz.bench.difference import Comparison, tokens_per_bin
from bsviz.bench.machine import device_name, place, random_tensors
from bsviz.bench.records import Verification, Workload
from bsviz.cache import SizedCache
from bsviz.compute.attention import attention
from bsviz.compute.runners import runner_for
from bsviz.pattern import Pattern
from bsviz.pattern.indices import positions
from bsviz.progress import Report, silent, within

# The inputs are seeded, so patterns that differ only in their rules share one dense output.
_dense_outputs: SizedCache[Tensor] = SizedCache(lambda output: output.nbytes, max_bytes=2**26)


class _OperatorChange:
    """Compares the pattern's reference output with dense attention, one head at a time."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self.comparison = Comparison(checker.workload.heads, checker.pattern.seq_len)

    def add(self, at: Head, rows: Tensor, sparse_output: Tensor) -> None:
        """`sparse_output` is the reference's [rows, head size] output for the given query rows."""
        pattern, query = self._checker.pattern, self._checker.inputs[0]
        inputs = query.shape, self._checker.workload.group, query.dtype, query.device, at, len(rows)
        dense_output = _dense_outputs.get(
            (inputs, pattern.causal, pattern.documents), partial(self._dense_output, at)
        )
        self.comparison.add(at[1], rows, sparse_output, dense_output.to(query.device))

    def _dense_output(self, at: Head) -> Tensor:
        query, key, value = self._checker.inputs
        shared = at[0], at[1] // self._checker.workload.group
        inputs = [tensor.detach().double() for tensor in (query[at], key[shared], value[shared])]
        return torch.cat([band.attend(*inputs) for band in self._dense_bands]).cpu()

    @cached_property
    def _dense_bands(self) -> list[Band]:
        checker, pattern = self._checker, self._checker.pattern
        allowed = pattern.dense_allows(checker.rows[:, None], positions(pattern.seq_len))
        return checker.bands(np.broadcast_to(allowed, checker.mask.shape))


def verify(pattern: Pattern, workload: Workload, report: Report = silent) -> Verification:
    workload, device = place(pattern, workload, prefer_kernel=True)
    report(0, "Running the kernel")
    checker = Checker(pattern, workload, random_tensors(pattern, workload, device))
    results = checker.run(partial(attention, p=pattern, backend=workload.backend))
    return verify_results(checker, results, within(report, 0.3, 1))


def verify_results(checker: Checker, results: Results, report: Report) -> Verification:
    """`checker` must hold the tensors of `random_tensors`, and `results` must be computed on them."""
    pattern, workload = checker.pattern, checker.workload
    patterns = (pattern,) * workload.heads
    runner = runner_for(patterns, checker.inputs[0], checker.inputs[1].shape[1], workload.backend)
    change = _OperatorChange(checker)
    errors = checker.errors(results, report, change.add)
    return Verification(
        ok=all(error.within_tolerance for error in errors.values()),
        workload=workload,
        execution=runner.execution(),
        device=device_name(checker.device),
        checked_rows=len(checker.rows),
        sampled=checker.sampled,
        tokens_per_bin=tokens_per_bin(pattern.seq_len),
        kernel_error=errors,
        operator_change=change.comparison.result(None),
    )
