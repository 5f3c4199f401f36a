"""The PyTorch back end for every option: it gathers the keys on each list and multiplies only those.

It works for any positions, and reads no tensor back from a GPU. So there each list is padded to the
longest that it could be. `blockwise` is faster for a call with no options.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bsviz.compute.list_steps import Step, steps
from bsviz_kernels.lists.records import ListPlan
from bsviz_kernels.options import EMPTY_LSE, LOG2_E, Options


class _Gathered(NamedTuple):
    """One step's operands. All start with [batch, list heads, query groups], and then have an axis
    of rows, which are the queries of all the list's heads, or an axis of keys.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    allowed: Tensor
    """[..., rows, keys]"""
    row_index: Tensor
    """[..., rows]: indices into [batch × heads × queries]. Unused rows have the one after those."""
    key_index: Tensor
    """[..., keys]: indices into [batch × key heads × keys]."""


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _gather(step: Step, list_heads: int, query: Tensor, key: Tensor, value: Tensor) -> _Gathered:
    (batch, heads, query_len, _), (_, key_heads, key_len, _) = query.shape, key.shape
    heads_per_list = heads // list_heads
    sample = torch.arange(batch, device=query.device).view(-1, 1, 1, 1)
    head = torch.arange(heads, device=query.device).view(list_heads, 1, heads_per_list)
    key_head = head[..., :1] // (heads // key_heads)
    head = head.repeat_interleave(step.tokens.shape[3], 2)
    tokens = step.tokens.repeat(1, 1, 1, heads_per_list)
    allowed = step.allowed.repeat(1, 1, 1, heads_per_list, 1)

    def rows(tensor: Tensor, own_head: Tensor, index: Tensor, is_needed: Tensor) -> Tensor:
        # Rows that are not needed may hold NaN, and 0 × NaN is NaN.
        return _widened(tensor[sample, own_head, index].where(is_needed[..., None], 0))

    keys, needed_keys = step.keys.clamp(0, key_len - 1), step.allowed.any(3)
    exists = (tokens >= 0) & (tokens < query_len)
    row_index = (sample * heads + head) * query_len + tokens
    return _Gathered(
        rows(query, head, tokens.clamp(0, query_len - 1), allowed.any(4)),
        rows(key, key_head, keys, needed_keys),
        rows(value, key_head, keys, needed_keys),
        allowed,
        row_index.where(exists, batch * heads * query_len),
        (sample * key_heads + key_head) * key_len + keys,
    )


def _operands(plan: ListPlan, query: Tensor, key: Tensor, value: Tensor) -> Iterator[_Gathered]:
    for step in steps(plan, query, value):
        yield _gather(step, plan.lists.list_heads, query, key, value)


def _scores(part: _Gathered, options: Options) -> tuple[Tensor, Tensor]:
    """Returns the masked logits, and the scores before their scale."""
    scores = part.query @ part.key.mT
    if options.tanh_scale is not None:
        scores = (scores * options.tanh_scale).tanh()
    return (scores * options.scale).where(part.allowed, -torch.inf), scores


def _with_spare_row(tensor: Tensor, fill: float) -> Tensor:
    """Flattens [batch, heads, queries, ...], and appends the row that unused indices point to."""
    rows = _widened(tensor).flatten(0, 2)
    return torch.cat([rows, rows.new_full((1, *rows.shape[1:]), fill)])


def forward(
    plan: ListPlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """See `Backend.forward`."""
    shape = query.shape[:3]
    like = _widened(query.new_empty(0))
    output = like.new_zeros(shape.numel() + 1, value.shape[3])
    lse = like.new_full((shape.numel() + 1,), -torch.inf)
    for part in _operands(plan, query, key, value):
        logits = _scores(part, options)[0]
        top = logits.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(like.dtype).min)
        weights = (logits - top).exp()
        total = weights.sum(-1, keepdim=True)
        is_empty = total == 0
        total = total.masked_fill(is_empty, 1)
        rows = (weights @ part.value / total).masked_fill(is_empty, 0)
        output.index_copy_(0, part.row_index.flatten(), rows.flatten(0, 3))
        row_lse = (top + total.log()).masked_fill(is_empty, -torch.inf)
        lse.index_copy_(0, part.row_index.flatten(), row_lse.flatten())
    output, lse = output[:-1].view(*shape, -1), lse[:-1].view(shape)
    if options.sinks is not None:
        sinks, is_empty = options.sinks[..., None], lse == -torch.inf
        finite_lse = lse.masked_fill(is_empty, 0)
        output = output * (finite_lse - sinks).sigmoid()[..., None]
        lse = torch.where(is_empty, sinks, finite_lse.logaddexp(sinks))
    return output.to(query.dtype), (lse * LOG2_E).masked_fill(lse == -torch.inf, EMPTY_LSE)


def backward(
    plan: ListPlan,
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    results: Sequence[Tensor],
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    """See `Backend.backward`. It recomputes the weights, so it holds only one step's at a time."""
    output_grads = _with_spare_row(output_grad, 0)
    lse = _with_spare_row(results[1] / LOG2_E, EMPTY_LSE)
    lse_grads = (
        torch.zeros_like(lse) if options.lse_grad is None else _with_spare_row(options.lse_grad, 0)
    )
    deltas = -lse_grads
    dq = lse.new_zeros(len(lse), query.shape[3])
    dk, dv = (lse.new_zeros(each.shape[:3].numel(), each.shape[3]) for each in (key, value))
    for part in _operands(plan, query, key, value):
        logits, scores = _scores(part, options)
        weights = (logits - lse[part.row_index, None]).exp()
        upstream = output_grads[part.row_index].where(part.allowed.any(4, keepdim=True), 0)
        weight_grads = upstream @ part.value.mT
        delta = (weights * weight_grads).sum(-1) - lse_grads[part.row_index]
        score_grads = weights * (weight_grads - delta[..., None]) * options.scale
        if options.tanh_scale is not None:
            score_grads *= (1 - scores**2) * options.tanh_scale
        deltas.index_copy_(0, part.row_index.flatten(), delta.flatten())
        dq.index_copy_(0, part.row_index.flatten(), (score_grads @ part.key).flatten(0, 3))
        dk.index_add_(0, part.key_index.flatten(), (score_grads.mT @ part.query).flatten(0, 3))
        dv.index_add_(0, part.key_index.flatten(), (weights.mT @ upstream).flatten(0, 3))
    pairs = (dq[:-1], query), (dk, key), (dv, value)
    grads = [grad.view(like.shape).to(like.dtype) for grad, like in pairs]
    return *grads, deltas[:-1].view(query.shape[:3])
