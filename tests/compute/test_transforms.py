"""Attention under autocast and under the transforms of torch.func."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.nn.functional import scaled_dot_product_attention

import bsviz
from bsviz.compute import derivatives
from bsviz.compute.reference import reference_attention
from specs import make, window
from tensors import GPU, device_for, every_backend, inputs, with_gradients

PATTERN = make(20, 16, window(5, "tokens"), causal=True)
kernel_backends = pytest.mark.parametrize("backend", ["interpreter", GPU])


def mask_for(q):
    return torch.from_numpy(PATTERN.token_mask()).to(q.device)


def reference(q, k, v):
    return reference_attention(q, k, v, mask_for(q)).to(q.dtype)


def ours(backend):
    return lambda q, k, v: bsviz.attention(q, k, v, PATTERN, backend=backend)


def loss(function):
    return lambda *tensors: function(*tensors).square().sum()


def two_of(tensor, axis=0):
    return torch.stack([tensor, tensor.flip(2)], axis)


@every_backend
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_casts_mixed_dtypes_as_sdpa_does(backend, dtype):
    q, k, v = inputs(backend, 20)
    mixed = q, k, v.bfloat16()
    with torch.autocast(device_for(backend), dtype):
        found = with_gradients(ours(backend), mixed, q)
        stock = scaled_dot_product_attention(*mixed, mask_for(q))
    expected = with_gradients(ours(backend), [tensor.to(dtype) for tensor in mixed], q)
    assert [tensor.dtype for tensor in found] == [stock.dtype, *(each.dtype for each in mixed)]
    assert all(torch.equal(a, b.to(a.dtype)) for a, b in zip(found, expected, strict=True))
    torch.testing.assert_close(found[0], stock, atol=0.03, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
def test_dtypes_that_autocast_leaves_alone_are_still_refused(dtype):
    q, k, v = inputs("torch", 20)
    with torch.autocast("cpu"), pytest.raises(bsviz.PatternError, match=f"share.*{dtype}"):
        bsviz.attention(q, k, v.to(dtype), PATTERN)


def backward_through_vmap(function, q, k, v):
    return with_gradients(vmap(function, (0, None, None)), (two_of(q), k, v), two_of(v))


def vmap_of_plain_backward(function, q, k, v):
    output = function(q.requires_grad_(), k, v)
    return vmap(lambda upstream: torch.autograd.grad(output, q, upstream))(two_of(v))


REVERSE_MODE = {
    "grad": lambda f, q, k, v: grad(loss(f), (0, 1, 2))(q, k, v),
    "grad of something else": lambda f, q, k, v: grad(lambda x: (x * f(q, k, v)).sum())(q),
    "vjp": lambda f, q, k, v: vjp(f, q, k, v)[1](v),
    "jacrev": lambda f, q, k, v: jacrev(lambda *x: f(*x)[0, 0, -2:, 0], (0, 1, 2))(q, k, v),
    "vmap": lambda f, q, k, v: vmap(f, (0, None, 3))(two_of(q), k, two_of(v, 3)),
    "vmap of grad": lambda f, q, k, v: vmap(grad(loss(f), 1), (0, None, None))(two_of(q), k, v),
    "grad of vmap": lambda f, q, k, v: grad(loss(vmap(f, (None, 0, None))), 1)(q, two_of(k), v),
    "backward through vmap": backward_through_vmap,
    "vmap of plain backward": vmap_of_plain_backward,
}


def dual_tangent(function, q, k, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(q, forward_ad.make_dual(k, v), v)).tangent


FORWARD_MODE = {
    "jvp": lambda f, q, k, v: jvp(f, (q, k, v), (k, v, q)),
    "jacfwd": lambda f, q, k, v: jacfwd(lambda x: f(q * x[0], k, v + x[1]))(q.new_ones(2)),
    "dual tensors": dual_tangent,
}


def assert_same_as_reference(transform, backend):
    found, expected = (transform(f, *inputs(backend, 20)) for f in (ours(backend), reference))
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-5)


@every_backend
@pytest.mark.parametrize("name", REVERSE_MODE)
def test_reverse_mode_and_vmap_match_the_reference(backend, name):
    assert_same_as_reference(REVERSE_MODE[name], backend)


@pytest.mark.parametrize("name", FORWARD_MODE)
def test_forward_mode_matches_the_reference_on_the_torch_back_end(name):
    assert_same_as_reference(FORWARD_MODE[name], "torch")


@kernel_backends
@pytest.mark.parametrize("name", FORWARD_MODE)
def test_the_kernel_refuses_forward_mode(backend, name):
    with pytest.raises(bsviz.PatternError, match="no forward-mode derivative"):
        FORWARD_MODE[name](ours(backend), *inputs(backend, 20))


def test_pytorch_s_private_test_for_transforms_still_works():
    seen = [derivatives.inside_transform()]
    vmap(lambda x: seen.append(derivatives.inside_transform()) or x)(torch.ones(2))
    assert seen == [False, True]


def test_plain_autograd_works_without_that_private_test(monkeypatch):
    monkeypatch.setattr(derivatives, "inside_transform", lambda: True)
    assert_same_as_reference(lambda f, q, k, v: with_gradients(f, (q, k, v), v), "torch")


def gradient_penalty(function, q):
    total = function(q.requires_grad_())
    (slope,) = torch.autograd.grad(total, q, create_graph=True)
    (total + slope.square().sum()).backward()


@pytest.mark.parametrize(
    "second_derivative",
    [
        gradient_penalty,
        lambda f, q: grad(loss(grad(f)))(q),
        lambda f, q: hessian(lambda x: f(q * x))(torch.ones(1)),
    ],
    ids=["gradient penalty", "grad of grad", "hessian"],
)
def test_a_second_derivative_is_refused(second_derivative):
    q, k, v = inputs("torch", 20)
    with pytest.raises(bsviz.PatternError, match="no second derivative"):
        second_derivative(lambda x: bsviz.attention(x, k, v, PATTERN).sum(), q)
