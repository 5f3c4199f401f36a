"""A checked call of `attention` or `selected_attention`, and how it runs on plain tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsviz.compute import checks, runners
from bsviz.compute.backends import resolve, resolve_for_lists
from bsviz.compute.runners import AnyRunner, Patterns
from bsviz.errors import PatternError
from bsviz_kernels.lists.records import FARTHEST_START, ChosenLists, Placement
from bsviz_kernels.options import LOG2_E, Options
from bsviz_kernels.tuning import power_of_two_at_least


class Inputs(NamedTuple):
    """The tensors of a call. The first axis of each is the batch."""

    q: Tensor
    k: Tensor
    v: Tensor
    sinks: Tensor | None = None
    """[batch, heads], in float32 or wider."""
    query_starts: Tensor | None = None
    spans: Tensor | None = None
    blocks: Tensor | None = None

    @property
    def differentiable(self) -> tuple[Tensor, ...]:
        return self[:3] if self.sinks is None else (*self[:3], self.sinks)


class Selection(NamedTuple):
    """How `Inputs.blocks` is read."""

    block_size: int
    query_block: int
    causal: bool


class Call(NamedTuple):
    """The arguments that are not tensors."""

    sparsity: Patterns | Selection
    query_start: int | None
    """None if it was not given, or was given as a tensor."""
    scale: float | None
    softcap: float | None
    backend: str
    return_lse: bool
    deterministic: bool = True

    def _needs_lists(self, inputs: Inputs) -> bool:
        """Even an int `query_start` needs the list kernels, since only they skip unused keys."""
        is_placed = self.query_start is not None or inputs.query_starts is not None
        return is_placed or inputs.spans is not None or inputs.blocks is not None

    def backend_for(self, inputs: Inputs) -> str:
        q, choose = inputs.q, resolve_for_lists if self._needs_lists(inputs) else resolve
        return choose(self.backend, q.device, q.dtype, max(q.shape[3], inputs.v.shape[3]))

    def runner(self, inputs: Inputs) -> AnyRunner:
        q, k, v = inputs[:3]
        backend, needs_lse = self.backend_for(inputs), self.return_lse or inputs.sinks is not None
        if isinstance(self.sparsity, Selection):
            placement, chosen = self._placement(inputs), _chosen_lists(self.sparsity, inputs)
            return runners.list_runner(chosen, placement, q, backend, needs_lse)
        has_options = needs_lse or self.softcap is not None or len(self.sparsity) > 1
        if not self._needs_lists(inputs) and not (backend == "torch" and has_options):
            return runners.scheduled_runner(self.sparsity, q, k.shape[1], v.shape[3], backend)
        placement, lists = (
            self._placement(inputs),
            runners.pattern_lists(self.sparsity, q, v, backend),
        )
        return runners.list_runner(lists, placement, q, backend, needs_lse)

    def check(self, inputs: Inputs) -> None:
        """Makes the checks of `runner`, for a call that has nothing to run."""
        self.backend_for(inputs)
        self._placement(inputs)

    def _placement(self, inputs: Inputs) -> Placement:
        given = inputs.query_starts, inputs.spans
        starts, spans = (each if each is None else each.contiguous() for each in given)
        placement = Placement(starts, spans, self.query_start or 0)
        check_placement(placement, inputs.k.shape[2])
        if self.sparsity and not isinstance(self.sparsity, Selection):
            _check_inside_pattern(placement, inputs.q.shape[2], self.sparsity[0][0].seq_len)
        return placement

    def options(self, inputs: Inputs, lse_grad: Tensor | None = None) -> Options:
        scale = inputs.q.shape[3] ** -0.5 if self.scale is None else self.scale
        sinks = inputs.sinks
        if sinks is not None:
            sinks = sinks.clone(memory_format=torch.contiguous_format)
        if self.softcap is None:
            return Options(scale * LOG2_E, None, sinks, lse_grad)
        return Options(self.softcap * LOG2_E, scale / self.softcap, sinks, lse_grad)

    def forward(self, inputs: Inputs, runner: AnyRunner | None = None) -> tuple[Tensor, Tensor]:
        """Returns what `Backend.forward` does."""
        return (runner or self.runner(inputs)).forward(self.options(inputs), *inputs[:3])

    def backward(
        self,
        inputs: Inputs,
        results: tuple[Tensor, ...],
        grads: tuple[Tensor, ...],
        runner: AnyRunner | None = None,
    ) -> tuple[Tensor, ...]:
        """Takes the output and the lse, and their gradients. Returns those of `differentiable`."""
        output, lse = results
        # The lse of an empty row is a constant.
        lse_grad = (
            (grads[1] * LOG2_E).where(lse.isfinite(), 0).contiguous() if self.return_lse else None
        )
        runner, options = runner or self.runner(inputs), self.options(inputs, lse_grad)
        if not self.deterministic and not torch.are_deterministic_algorithms_enabled():
            options = options._replace(any_order=True)
        dq, dk, dv, deltas = runner.backward(options, *inputs[:3], output, lse, grads[0])
        if inputs.sinks is None:
            return dq, dk, dv
        # A sink is like a key whose value is 0.
        sink_weights = (inputs.sinks[..., None] * LOG2_E - lse).exp2()
        return dq, dk, dv, -(sink_weights * deltas).sum(2)


def checked_call(
    sparsity: Patterns | Selection,
    query_start: int | None,
    scale: float | None,
    softcap: Any,
    backend: Any,
    return_lse: Any,
    deterministic: Any,
) -> Call:
    """Checks the last four arguments. The caller has already checked the others."""
    return Call(
        sparsity,
        query_start,
        scale,
        checks.checked_softcap(softcap),
        checks.checked_backend(backend),
        checks.checked_flag("return_lse", return_lse),
        checks.checked_flag("deterministic", deterministic),
    )


def _chosen_lists(selection: Selection, inputs: Inputs) -> ChosenLists:
    """Caps a `block_size` or `query_block` that exceeds its tensor. The allowed pairs do not change."""
    assert inputs.blocks is not None
    # The lower limits keep the sizes, and so the compiled kernels, the same while a cache grows.
    block_size = min(selection.block_size, max(4096, power_of_two_at_least(inputs.k.shape[2])))
    query_block = min(selection.query_block, max(128, power_of_two_at_least(inputs.q.shape[2])))
    return ChosenLists(inputs.blocks, block_size, query_block, selection.causal)


def _on_host(tensor: Tensor | None) -> list | None:
    return tensor.tolist() if tensor is not None and tensor.is_cpu else None


def check_placement(placement: Placement, key_len: int) -> None:
    """Refuses a wrong `query_start` or span that the host can see. The kernels clamp those on a GPU."""
    for start in _on_host(placement.query_starts) or [placement.query_start]:
        if not 0 <= start <= FARTHEST_START:
            raise PatternError(f"query_start must be from 0 to {FARTHEST_START:,}, not {start}.")
    for sample, (start, end) in enumerate(_on_host(placement.spans) or []):
        if not 0 <= start <= end <= key_len:
            raise PatternError(
                f"spans[{sample}] is [{start}, {end}], but a span needs 0 ≤ start ≤ end ≤ "
                f"{key_len}, the number of tokens in k."
            )


def _check_inside_pattern(placement: Placement, query_len: int, seq_len: int) -> None:
    advice = "p.replace(seq_len=...) makes a longer pattern."
    for sample, (start, end) in enumerate(_on_host(placement.spans) or []):
        if end - start > seq_len:
            raise PatternError(
                f"spans[{sample}] holds {end - start} tokens, but the pattern has {seq_len}; {advice}"
            )
    if placement.spans is None:
        last = max(_on_host(placement.query_starts) or [placement.query_start])
        if last + query_len > seq_len:
            raise PatternError(
                f"With query_start {last}, the {query_len} queries reach position "
                f"{last + query_len - 1}, but the pattern has {seq_len} tokens; {advice}"
            )
