"""Compares the results of any attention function with the float64 reference."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsviz.bench.difference import Comparison
from bsviz.bench.records import Difference, Workload
from bsviz.compute.reference import reference_attention
from bsviz.pattern import Pattern
from bsviz.pattern.indices import Indices, Mask, positions
from bsviz.pattern.layout.tokens import token_mask
from bsviz.progress import Report, silent

QUICK_ROWS = 128
"""How many rows a contender must get right before it is timed."""

Results = dict[str, Tensor]
"""The "output", and "dq", "dk" and "dv" after a backward pass: [batch, heads, tokens, head size]."""
Head = tuple[int, int]
"""The index of a batch entry and the index of a head."""
Allows = Callable[[int, int, Tensor, Tensor], Tensor]
"""Takes a sample, a key head, query rows [rows, 1] and keys [keys]. Gives the mask [rows, keys]."""

# Limits on the pairs that the reference computes: summed over all heads, and in their shared mask.
_REFERENCE_PAIRS = {"cpu": 2**26, "cuda": 2**32}
_MASK_PAIRS = 2**26
_MIN_ROWS = 16
_PAIRS_PER_BAND = {"cpu": 2**20, "cuda": 2**26}
_MASK_BANDS = 8
_GRADIENTS = ("dq", "dk", "dv")


def rows_to_check(
    seq_len: int, head_count: int, device: torch.device, limit: int | None
) -> Indices:
    """The query rows to compare, in ascending order.

    These are all rows if that is fast enough. Otherwise the rows are split into equal ranges, and
    one is sampled from each. The first and last rows are always included.
    """
    pairs = min(_MASK_PAIRS, _REFERENCE_PAIRS[device.type] // head_count)
    count = max(_MIN_ROWS, pairs // seq_len)
    count = min(count, limit or count)
    if count >= seq_len:
        return positions(seq_len)
    edges = np.arange(count + 1) * seq_len // count
    rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    rows[[0, -1]] = 0, seq_len - 1
    return rows.astype(np.int32)


def _mask_of_rows(pattern: Pattern, rows: Indices) -> Mask:
    """The [rows, tokens] mask. It is built in bands of rows, to skip most keys that causality
    masks.
    """
    if not pattern.causal:
        return token_mask(pattern, rows)
    mask = np.zeros((len(rows), pattern.seq_len), bool)
    step = -(-len(rows) // _MASK_BANDS)
    for first in range(0, len(rows), step):
        band = rows[first : first + step]
        keys = positions(int(band[-1]) + 1)
        mask[first : first + step, : len(keys)] = token_mask(pattern, band, keys)
    return mask


class Band(NamedTuple):
    """Query rows that the reference computes together."""

    rows: Tensor
    keys: Tensor
    """The tokens that at least one of the rows attends. No other token can affect the result."""
    mask: Tensor
    """[rows, keys]"""

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Takes q [..., tokens, head size], and one head's k and v [tokens, head size].

        Gives [..., rows, head size].
        """
        key, value = (tensor.index_select(0, self.keys) for tensor in (key, value))
        return reference_attention(query[..., self.rows, :], key, value, self.mask)


class RowChecker(ABC):
    """Compares any attention function with the reference, on all query rows or a sample of them.

    `tensors` is q, k, v and the output gradient, each [batch, heads or key heads, tokens, head
    size]. A subclass says which pairs are allowed.
    """

    def __init__(self, workload: Workload, tensors: list[Tensor], max_rows: int | None) -> None:
        self.workload, self.tensors = workload, tensors
        *self.inputs, output_grad = tensors
        self.device, queries = output_grad.device, output_grad.shape[2]
        self.rows = rows_to_check(queries, workload.batch * workload.heads, self.device, max_rows)
        self.sampled = len(self.rows) < queries
        self._keys = torch.arange(tensors[1].shape[2], device=self.device)
        self._checked = torch.from_numpy(self.rows).to(self.device, torch.int64)
        self._output_grad = output_grad
        if workload.backward and self.sampled:
            # The other rows get a zero gradient, so that dK and dV depend only on the checked rows.
            self._output_grad = torch.zeros_like(output_grad)
            self._output_grad[:, :, self._checked] = output_grad[:, :, self._checked]

    @abstractmethod
    def _bands_of(self, sample: int, key_head: int) -> list[Band]:
        """The allowed pairs of all checked rows."""

    def run(self, function: Callable[..., Tensor]) -> Results:
        """Calls `function(q, k, v)`, and then its backward pass if the workload has one."""
        results = {"output": function(*self.inputs)}
        if self.workload.backward:
            grads = torch.autograd.grad(results["output"], self.inputs, self._output_grad)
            results |= zip(_GRADIENTS, grads, strict=True)
        return results

    def passes(self, results: Results) -> bool:
        return all(error.within_tolerance for error in self.errors(results).values())

    def errors(
        self,
        results: Results,
        report: Report = silent,
        on_reference: Callable[[Head, Tensor, Tensor], None] | None = None,
    ) -> dict[str, Difference]:
        """The difference between each result and the reference.

        `on_reference` is called for each head with the checked [rows] and the reference's [rows,
        head size] output.
        """
        workload = self.workload
        comparisons = {name: Comparison(workload.heads, len(self._keys)) for name in results}
        groups = list(itertools.product(*map(range, self.inputs[1].shape[:2])))
        for done, (sample, key_head) in enumerate(groups):
            report(done / len(groups), "Computing the float64 reference")
            for name, head, tokens, reference in self._references(sample, key_head):
                comparisons[name].add(head, tokens, results[name][sample, head][tokens], reference)
                if on_reference and name == "output":
                    on_reference((sample, head), tokens, reference)
        for name, tensor in results.items():
            comparisons[name].flag_non_finite(tensor)
        return {name: each.result(workload.dtype) for name, each in comparisons.items()}

    def _references(self, sample: int, key_head: int) -> Iterator[tuple[str, int, Tensor, Tensor]]:
        """For one key head and its query heads, yields a result's name, the head, the compared
        tokens and the reference's values there.
        """
        backward, group = self.workload.backward, self.workload.group
        heads = slice(key_head * group, (key_head + 1) * group)
        q, k, v = self.inputs
        query, key, value = (
            tensor.detach().double().requires_grad_(backward)
            for tensor in (q[sample, heads], k[sample, key_head], v[sample, key_head])
        )
        outputs = []
        for band in self._bands_of(sample, key_head):
            output = band.attend(query, key, value)
            if backward:
                output.backward(self._output_grad[sample, heads][:, band.rows].double())
            outputs.append(output.detach())
        of_queries = {"output": torch.cat(outputs, dim=1)}
        if query.grad is not None and key.grad is not None and value.grad is not None:
            of_queries["dq"] = query.grad[:, self._checked]
            yield "dk", key_head, self._keys, key.grad
            yield "dv", key_head, self._keys, value.grad
        for name, references in of_queries.items():
            for head, reference in enumerate(references, heads.start):
                yield name, head, self._checked, reference


class Checker(RowChecker):
    """Checks attention over the pairs of a pattern."""

    def __init__(
        self,
        pattern: Pattern,
        workload: Workload,
        tensors: list[Tensor],
        max_rows: int | None = None,
    ) -> None:
        super().__init__(workload, tensors, max_rows)
        self.pattern, self.mask = pattern, _mask_of_rows(pattern, self.rows)
        self._bands = self.bands(self.mask)

    def bands(self, mask: Mask) -> list[Band]:
        """Splits a mask of [checked rows, tokens] into pieces that are quick to compute."""
        step = max(1, _PAIRS_PER_BAND[self.device.type] // self.pattern.seq_len)
        bands = []
        for first in range(0, len(mask), step):
            part = mask[first : first + step]
            attended = part.any(0)
            arrays = np.flatnonzero(attended), part.compress(attended, axis=1)
            keys, kept = (torch.from_numpy(array).to(self.device) for array in arrays)
            bands.append(Band(self._checked[first : first + step], keys, kept))
        return bands

    def _bands_of(self, sample: int, key_head: int) -> list[Band]:
        return self._bands


def listed_pairs(blocks: Tensor, block_size: int, query_block: int, causal: bool) -> Allows:
    """The pairs in `blocks`, which is [batch, key heads, lists, slots]."""

    def allows(sample: int, key_head: int, rows: Tensor, keys: Tensor) -> Tensor:
        listed = blocks[sample, key_head, rows // query_block]
        is_listed = (listed == (keys // block_size)[:, None]).any(2)
        return is_listed & (keys <= rows) if causal else is_listed

    return allows


class FormulaChecker(RowChecker):
    """Checks attention over the pairs that a function allows, on `QUICK_ROWS` rows."""

    def __init__(self, allows: Allows, workload: Workload, tensors: list[Tensor]) -> None:
        super().__init__(workload, tensors, QUICK_ROWS)
        self._allows = allows

    def _bands_of(self, sample: int, key_head: int) -> list[Band]:
        mask = self._allows(sample, key_head, self._checked[:, None], self._keys)
        attended = mask.any(0).nonzero()[:, 0]
        return [Band(self._checked, attended, mask[:, attended])]
