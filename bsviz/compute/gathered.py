"""The PyTorch back end for every option: it gathers the keys on each list and multiplies only those.

It works for any positions, and reads no tensor back from a GPU. So there each list is padded to the
longest that it could be. `blockwise` is faster for a call with no options.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bsviz.compute.blockwise import can_use_fused_cpu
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
    """[..., tokens, keys]: the same for each of the list's heads."""
    has_key: Tensor
    """[..., rows]"""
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
    keys, own_tokens = step.keys.clamp(0, key_len - 1), tokens.clamp(0, query_len - 1)
    # On a CPU, the largest of bytes is found much faster than any() of booleans.
    has_query, has_key = (step.allowed.view(torch.uint8).amax(axis).bool() for axis in (3, 4))
    has_key = has_key.repeat(1, 1, 1, heads_per_list)
    row_index = (sample * heads + head) * query_len + own_tokens
    key_index = (sample * key_heads + key_head) * key_len + keys

    def rows(tensor: Tensor, place: tuple[Tensor, Tensor], index: Tensor, needed: Tensor) -> Tensor:
        if tensor.is_contiguous():
            found = tensor.flatten(0, 2).index_select(0, index.flatten()).unflatten(0, index.shape)
        else:
            found = tensor[sample, *place]
        # Rows that are not needed may hold NaN, and 0 × NaN is NaN.
        if not found.is_cpu:
            found.masked_fill_(~needed[..., None], 0)
        elif not needed.all():
            found[~needed.expand(index.shape)] = 0
        return _widened(found)

    return _Gathered(
        rows(query, (head, own_tokens), row_index, has_key),
        rows(key, (key_head, keys), key_index, has_query),
        rows(value, (key_head, keys), key_index, has_query),
        step.allowed,
        has_key,
        row_index.where(tokens == own_tokens, batch * heads * query_len),
        key_index,
    )


def _operands(plan: ListPlan, query: Tensor, key: Tensor, value: Tensor) -> Iterator[_Gathered]:
    for step in steps(plan, query, value):
        yield _gather(step, plan.lists.list_heads, query, key, value)


def _scores(part: _Gathered, options: Options) -> tuple[Tensor, Tensor]:
    """Returns the masked logits, and the scores before their scale."""
    scores = part.query @ part.key.mT
    if options.tanh_scale is not None:
        scores = (scores * options.tanh_scale).tanh()
    by_head = (scores * options.scale).unflatten(3, (-1, part.allowed.shape[3]))
    return by_head.where(part.allowed[:, :, :, None], -torch.inf).flatten(3, 4), scores


def _fused_on_cpu(part: _Gathered, options: Options) -> Tensor:
    """One step's output by SDPA's fused kernel. A NaN in a key also reaches the rows that mask it."""
    tokens = part.allowed.shape[3]
    # 1 - 1 / x is 0 for an allowed pair and -inf for a masked one, and is quicker than where().
    bias = 1 - part.allowed.view(torch.uint8).to(part.query.dtype).reciprocal_()
    output = scaled_dot_product_attention(
        part.query.flatten(0, 2).unflatten(1, (-1, tokens)),
        part.key.flatten(0, 2)[:, None],
        part.value.flatten(0, 2)[:, None],
        bias.expand(*part.query.shape[:3], -1, -1).flatten(0, 2)[:, None],
        scale=options.scale,
        enable_gqa=True,
    )
    return output.flatten(0, 2)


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
    is_plain = not plan.needs_lse and options.tanh_scale is None
    may_fuse = is_plain and can_use_fused_cpu(query, key, value)
    for part in _operands(plan, query, key, value):
        if may_fuse and not (rows := _fused_on_cpu(part, options)).sum().isnan():
            output.index_copy_(0, part.row_index.flatten(), rows)
            continue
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
    lse = lse * LOG2_E
    return output.to(query.dtype), lse.masked_fill(lse == -torch.inf, EMPTY_LSE)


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
        if plan.needs_lse:
            weights = (logits - lse[part.row_index, None]).exp()
        else:
            weights = logits.softmax(-1).where(part.has_key[..., None], 0)
        upstream = output_grads[part.row_index].where(part.has_key[..., None], 0)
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
