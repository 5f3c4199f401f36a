"""Attention with every option in float64, from token pairs, and a check of a call against it.

The masks are built by plain loops over the contract's words, and use no block layout.
"""

import torch

from bsviz.bench.records import TOLERANCES


def _starts(query_start, batch):
    return query_start.tolist() if torch.is_tensor(query_start) else [query_start or 0] * batch


def pattern_mask(p, q, k, query_start=None, spans=None):
    """[batch, heads, queries, keys]"""
    (batch, heads, query_len, _), key_len = q.shape, k.shape[2]
    if not isinstance(p, list):
        p = [p]
    samples = p if isinstance(p[0], list) else [p] * batch
    mask = torch.zeros(batch, heads, query_len, key_len, dtype=torch.bool)
    for sample, first in enumerate(_starts(query_start, batch)):
        start, end = (0, key_len) if spans is None else spans[sample].tolist()
        for head in range(heads):
            pattern = samples[sample][head % len(samples[sample])]
            pairs = torch.from_numpy(pattern.token_mask())
            keys = max(0, min(end - start, pattern.seq_len))
            for token in range(query_len):
                position = first + token - start
                if 0 <= position < (pattern.seq_len if spans is None else keys):
                    mask[sample, head, token, start : start + keys] = pairs[position, :keys]
    return mask.to(q.device)


def chosen_mask(blocks, block_size, q, k, query_block=None, causal=False, query_start=None):
    """[batch, heads, queries, keys]"""
    (batch, heads, query_len, _), keys = q.shape, torch.arange(k.shape[2], device=q.device)
    named = (blocks[..., None] == keys // block_size).any(3)
    mask = named[:, :, torch.arange(query_len) // (query_block or block_size)]
    if causal:
        positions = torch.tensor(_starts(query_start, batch))[:, None] + torch.arange(query_len)
        mask = mask & (keys <= positions.to(q.device)[:, None, :, None])
    return mask.repeat_interleave(heads // blocks.shape[1], 1)


def reference(q, k, v, mask, sinks=None, softcap=None, scale=None):
    """Returns the output and the lse."""
    k, v = (each.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q.double() @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * (scores / softcap).tanh()
    scores = scores.masked_fill(~mask, -torch.inf)
    # An empty row with no sink gets a stand-in, because a softmax of nothing is NaN.
    is_empty = ~mask.any(3, keepdim=True) & (sinks is None)
    last = scores.new_zeros(is_empty.shape).masked_fill(~is_empty, -torch.inf)
    if sinks is not None:
        last = sinks.double()[:, None, None].expand(is_empty.shape)
    logits = torch.cat([scores, last], 3)
    lse = logits.logsumexp(3).masked_fill(is_empty[..., 0], -torch.inf)
    return logits.softmax(3)[..., :-1] @ v, lse


def random_inputs(batch, heads, key_heads, query_len, key_len, sizes, dtype, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = (
        (heads, query_len, sizes[0]),
        (key_heads, key_len, sizes[0]),
        (key_heads, key_len, sizes[1]),
    )
    return [torch.randn(batch, *shape, generator=generator).to(device, dtype) for shape in shapes]


def assert_close(name, found, expected, dtype):
    """Applies the limits of `bsviz verify` for inputs of this dtype."""
    assert found.shape == expected.shape, name
    assert torch.equal(found == -torch.inf, expected == -torch.inf), name
    found, expected = (
        each.double().masked_fill(each == -torch.inf, 0) for each in (found, expected)
    )
    largest, rms = TOLERANCES[str(dtype).removeprefix("torch.")]
    error = (found - expected).abs()
    assert error.max() <= largest * expected.abs().max() + 1e-5, (name, error.max())
    limit = rms * expected.square().mean().sqrt() + 1e-6
    assert error.square().mean().sqrt() <= limit, (name, error.square().mean().sqrt(), limit)


def assert_matches(call, tensors, mask, sinks=None, softcap=None, return_lse=False, poisoned=None):
    """Checks `call(q, k, v, **options)` and all its gradients.

    `poisoned` replaces the tensors for the call only. It has NaN where nothing may be read.
    """
    dtype, generator = tensors[0].dtype, torch.Generator().manual_seed(1)
    extra = [] if sinks is None else [sinks]
    exact = [each.double().requires_grad_() for each in (*tensors, *extra)]
    leaves = [each.detach().requires_grad_() for each in (*(poisoned or tensors), *extra)]
    expected = reference(*exact[:3], mask, *exact[3:], softcap=softcap)[: 1 + return_lse]
    options = {"sinks": leaves[3] if extra else None, "softcap": softcap, "return_lse": return_lse}
    found = call(*leaves[:3], **options)
    found = found if return_lse else (found,)
    assert [each.dtype for each in found] == [dtype, torch.float32][: len(found)]

    upstream = [torch.randn(each.shape, generator=generator).to(each) for each in found]
    found_grads = torch.autograd.grad(found, leaves, upstream)
    exact_grads = torch.autograd.grad(expected, exact, [each.double() for each in upstream])
    names = "output", *["lse"] * return_lse, "dq", "dk", "dv"
    for name, mine, right in zip(
        names, (*found, *found_grads), (*expected, *exact_grads), strict=False
    ):
        assert_close(name, mine.detach(), right.detach(), dtype)
    if extra:
        # A sink's gradient sums terms of both signs, so its error is measured against those terms.
        output, lse = (each.detach() for each in reference(*tensors, mask, sinks, softcap))
        terms = (upstream[0] * output).abs().sum(3) + (upstream[1].abs() if return_lse else 0)
        size = (terms * (sinks[:, None] - lse).exp()).square().sum((0, 2)).sqrt()
        limit = TOLERANCES[str(dtype).removeprefix("torch.")][0] * size + 1e-5
        assert ((found_grads[3] - exact_grads[3]).abs() <= limit).all(), "sink gradient"
