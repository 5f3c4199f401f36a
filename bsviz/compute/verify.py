"""Checks a back end against the float64 reference, and measures what the pattern itself changes."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bsviz.compute.attention import attention
from bsviz.compute.backends import runner_for
from bsviz.compute.difference import Comparison, tokens_per_bin
from bsviz.compute.machine import device_name, place, random_tensors
from bsviz.compute.records import Difference, Verification, Workload
from bsviz.compute.reference import reference_attention
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, positions
from bsviz.pattern.tokens import token_mask
from bsviz.progress import Report, silent, within

# Pairs that the reference may score: over all heads, and in the one mask that they share.
_REFERENCE_PAIRS = {"cpu": 2**26, "cuda": 2**32}
_MASK_PAIRS = 2**26
_FEWEST_ROWS, _QUICK_ROWS = 16, 128
_PAIRS_AT_A_TIME = {"cpu": 2**20, "cuda": 2**26}
_GRADIENTS = ("dq", "dk", "dv")


def rows_to_check(seq_len: int, head_count: int, device: torch.device, most: int | None) -> Indices:
    """Every row if that is affordable; else both ends and one from each equal stretch."""
    pairs = min(_MASK_PAIRS, _REFERENCE_PAIRS[device.type] // head_count)
    count = max(_FEWEST_ROWS, pairs // seq_len)
    count = min(count, most or count)
    if count >= seq_len:
        return positions(seq_len)
    edges = np.arange(count + 1) * seq_len // count
    rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    rows[[0, -1]] = 0, seq_len - 1
    return rows.astype(np.int32)


class Checker:
    """Holds the masks of the checked rows, and compares any attention function with them."""

    def __init__(
        self,
        pattern: Pattern,
        workload: Workload,
        tensors: list[Tensor],
        most_rows: int | None = None,
    ) -> None:
        self.pattern, self.workload = pattern, workload
        *self.inputs, output_grad = tensors
        self.device = output_grad.device
        self.rows = rows_to_check(
            pattern.seq_len, workload.batch * workload.heads, self.device, most_rows
        )
        self._tokens = torch.arange(pattern.seq_len, device=self.device)
        self._checked = torch.from_numpy(self.rows).to(self.device, torch.int64)
        self._mask = torch.from_numpy(token_mask(pattern, self.rows)).to(self.device)
        # With no gradient from the other rows, the checked ones decide all of dK and dV.
        self._output_grad = torch.zeros_like(output_grad)
        self._output_grad[:, :, self._checked] = output_grad[:, :, self._checked]
        step = max(1, _PAIRS_AT_A_TIME[self.device.type] // pattern.seq_len)
        self._parts = [slice(first, first + step) for first in range(0, len(self.rows), step)]
        self._heads = list(itertools.product(range(workload.batch), range(workload.heads)))

    def kernel_error(
        self, function: Callable[..., Tensor], report: Report = silent
    ) -> dict[str, Difference]:
        """`function` takes q, k and v."""
        found = {"output": function(*self.inputs)}
        if self.workload.backward:
            grads = torch.autograd.grad(found["output"], self.inputs, self._output_grad)
            found |= zip(_GRADIENTS, grads, strict=True)
        comparisons = {name: self._comparison() for name in found}
        for done, at in enumerate(self._heads):
            report(done / len(self._heads), "Computing the float64 reference")
            for name, (tokens, reference) in self._reference(at).items():
                comparisons[name].add(at[1], tokens, found[name][at][tokens], reference)
        for name, tensor in found.items():
            comparisons[name].flag_non_finite(tensor)
        return {name: each.result(self.workload.dtype) for name, each in comparisons.items()}

    def _comparison(self) -> Comparison:
        return Comparison(self.workload.heads, self.pattern.seq_len)

    def _reference(self, at: tuple[int, int]) -> dict[str, tuple[Tensor, Tensor]]:
        """For one batch entry and head: each tensor's compared tokens, and its values there."""
        backward = self.workload.backward
        query, key, value = (x[at].detach().double().requires_grad_(backward) for x in self.inputs)
        outputs = []
        for part in self._parts:
            rows = self._checked[part]
            output = reference_attention(query[rows], key, value, self._mask[part])
            if backward:
                output.backward(self._output_grad[at][rows].double())
            outputs.append(output.detach())
        reference = {"output": (self._checked, torch.cat(outputs))}
        if query.grad is not None and key.grad is not None and value.grad is not None:
            reference["dq"] = self._checked, query.grad[self._checked]
            reference |= {"dk": (self._tokens, key.grad), "dv": (self._tokens, value.grad)}
        return reference

    @torch.no_grad()
    def operator_change(self, report: Report = silent) -> Difference:
        comparison = self._comparison()
        for done, part in enumerate(self._parts):
            report(done / len(self._parts), "Comparing the pattern with dense attention")
            rows, mask = self._checked[part], self._mask[part]
            dense = self.pattern.dense_allows(self.rows[part, None], positions(len(self._tokens)))
            dense_mask = torch.from_numpy(dense).to(self.device).expand_as(mask)
            for at in self._heads:
                query, key, value = (tensor[at] for tensor in self.inputs)
                sparse_output, dense_output = (
                    reference_attention(query[rows], key, value, each)
                    for each in (mask, dense_mask)
                )
                comparison.add(at[1], rows, sparse_output, dense_output)
        return comparison.result(None)


def quick_check(
    pattern: Pattern, workload: Workload, tensors: list[Tensor]
) -> Callable[[Callable[..., Tensor]], bool]:
    """Tells whether an attention function is right on a few rows: the price of being timed."""
    checker = Checker(pattern, workload, tensors, _QUICK_ROWS)
    return lambda function: all(
        error.within_tolerance for error in checker.kernel_error(function).values()
    )


def verify(pattern: Pattern, workload: Workload, report: Report = silent) -> Verification:
    workload, device = place(pattern, workload, prefer_kernel=True)
    report(0, "Running the kernel")
    tensors = random_tensors(pattern, workload, device)
    runner = runner_for((pattern,) * workload.heads, tensors[0], workload.heads, workload.backend)
    checker = Checker(pattern, workload, tensors)
    errors = checker.kernel_error(
        lambda q, k, v: attention(q, k, v, pattern, backend=workload.backend),
        within(report, 0.3, 0.7),
    )
    return Verification(
        ok=all(error.within_tolerance for error in errors.values()),
        workload=workload,
        execution=runner.execution(),
        device=device_name(device),
        checked_rows=len(checker.rows),
        sampled=len(checker.rows) < pattern.seq_len,
        tokens_per_bin=tokens_per_bin(pattern.seq_len),
        kernel_error=errors,
        operator_change=checker.operator_change(within(report, 0.7, 1)),
    )
