"""Both calls as PyTorch operators: opcheck, torch.compile, checkpointing and vmap."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import bsviz
from bsviz.cache import SizedCache
from bsviz.compute import dispatch
from bsviz.pattern import handles
from pair_reference import random_inputs
from specs import make, window
from tensors import GPU, device_for, every_backend

PATTERN = make(40, 16, window(9, "tokens"), causal=True)
quick_backends = pytest.mark.parametrize("backend", ["torch", GPU])


def plain(q, k, v, sinks, backend):
    return (bsviz.attention(q, k, v, PATTERN, backend=backend),)


def every_option(q, k, v, sinks, backend):
    starts = torch.arange(q.shape[0], device=q.device) + 20
    placement = {"query_start": starts, "spans": torch.stack([starts - 18, starts + 9], 1)}
    options = {"sinks": sinks, "softcap": 3, "return_lse": True}
    return bsviz.attention(q[:, :, :9], k, v, [PATTERN] * 2, 0.3, backend, **placement, **options)


def selected(q, k, v, sinks, backend):
    blocks = bsviz.top_blocks(q, k, 16, 2, causal=True)
    options = {"causal": True, "sinks": sinks, "backend": backend, "return_lse": True}
    return bsviz.selected_attention(q, k, v, blocks, 16, **options)


every_call = pytest.mark.parametrize("call", [plain, every_option, selected])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def leaves(backend, batch=2, tokens=40):
    tensors = random_inputs(
        batch, 2, 1, tokens, tokens, (16, 8), torch.float32, device_for(backend)
    )
    return [each.requires_grad_() for each in (*tensors, tensors[0].new_tensor([0.5, -1]))]


def with_gradients(function, tensors, *more):
    results = function(*tensors, *more)
    total = sum(each.sin().sum() for each in results)
    return *results, *torch.autograd.grad(total, tensors, materialize_grads=True)


def operator_calls(function, tensors):
    """Each bsviz operator that the function calls, with its arguments."""
    found = []

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "bsviz":
                found.append((target, args))
            return super().call_function(target, args, kwargs)

    Recorder(make_fx(function)(*tensors)).run(*tensors)
    return found


@quick_backends
@every_call
def test_the_operators_pass_opcheck(backend, call):
    calls = operator_calls(lambda *tensors: call(*tensors, backend), leaves(backend))
    expected = ["top_blocks", "selected_attention"] if call is selected else ["attention"]
    assert [operator.name() for operator, _ in calls] == [f"bsviz::{name}" for name in expected]
    for operator, arguments in calls:
        as_leaves = [
            each.detach().clone().requires_grad_(each.requires_grad)
            if torch.is_tensor(each)
            else each
            for each in arguments
        ]
        assert set(torch.library.opcheck(operator, as_leaves).values()) == {"SUCCESS"}


@quick_backends
@every_call
def test_one_full_graph_serves_every_batch_size(backend, call):
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in (3, 5, 6):
        tensors = leaves(backend, batch)
        with torch.compiler.set_stance("default" if batch == 3 else "fail_on_recompile"):
            found = with_gradients(compiled, tensors, backend)
        torch.testing.assert_close(found, with_gradients(call, tensors, backend))


@pytest.mark.gpu
@every_call
def test_inductor_gives_the_same_results(call):
    tensors, compiled = leaves("triton"), torch.compile(call, fullgraph=True)
    found = with_gradients(compiled, tensors, "auto")
    torch.testing.assert_close(found, with_gradients(call, tensors, "auto"))


def test_a_compiled_call_follows_its_pattern_and_its_query_start():
    q, k, v, _ = leaves("torch")
    compiled = torch.compile(bsviz.attention, fullgraph=True, backend="aot_eager")
    for pattern in (PATTERN, PATTERN.replace(causal=False)):
        for start in range(12):
            step = q[:, :, start, None], k, v, pattern
            expected = bsviz.attention(*step, query_start=start)
            assert torch.equal(compiled(*step, query_start=start), expected)
    with pytest.raises(bsviz.PatternError, match="query_start 40"):
        compiled(*step, query_start=40)


@every_backend
@every_call
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_gives_the_same_gradients(backend, call, reentrant):
    def gradients(function):
        tensors = leaves(backend, batch=1)
        sum(each.sin().sum() for each in function(*tensors, backend)).backward()
        return [each.grad for each in tensors]

    found = gradients(lambda *arguments: checkpoint(call, *arguments, use_reentrant=reentrant))
    torch.testing.assert_close(found, gradients(call), atol=0, rtol=0)


@quick_backends
def test_vmap_maps_sinks_positions_and_patterns_per_sample(backend):
    q, k, v, sinks = (each.detach() for each in leaves(backend))
    by_sample = [[PATTERN], [PATTERN.replace(causal=False)]]

    def loss(sinks, starts):
        options = {"query_start": starts, "sinks": sinks, "backend": backend}
        return bsviz.attention(q[:, :, :4], k, v, by_sample, **options).square().sum()

    mapped = torch.stack([sinks, -sinks, 2 * sinks]), q.new_tensor([[0, 9], [30, 2], [7, 7]]).long()
    expected = torch.stack([grad(loss)(*each) for each in zip(*mapped, strict=True)])
    torch.testing.assert_close(vmap(grad(loss))(*mapped), expected)


@pytest.mark.parametrize("call", [every_option, selected])
def test_forward_mode_agrees_with_reverse_mode(call):
    tensors = [each.detach().double() for each in leaves("torch", batch=1)]

    def total(weights):
        scaled = [each * weight for each, weight in zip(tensors, weights, strict=True)]
        return sum(each.sin().sum().double() for each in call(*scaled, "torch"))

    weights = torch.ones(4, dtype=torch.float64)
    found = torch.func.jacfwd(total)(weights)
    torch.testing.assert_close(found, grad(total)(weights), atol=1e-4, rtol=1e-5)


@every_call
def test_meta_tensors_give_the_shapes(call):
    tensors = leaves("torch")
    found = call(*(each.to("meta") for each in tensors), "auto")
    assert [each.shape for each in found] == [each.shape for each in call(*tensors, "auto")]


def test_pytorch_s_private_count_of_dispatch_modes_still_works():
    seen = [dispatch._dispatch_modes()]
    make_fx(lambda x: seen.append(dispatch._dispatch_modes()) or x)(torch.ones(2))
    assert seen == [0, 1]


def test_one_compiled_graph_serves_new_documents_at_every_step():
    def step(q, k, v, sinks, pattern):
        return (bsviz.attention(q, k, v, pattern),)

    tensors, compiled = leaves("torch"), torch.compile(step, fullgraph=True, backend="aot_eager")
    for cut in range(1, 14):
        pattern = PATTERN.replace(documents=[cut, 40 - cut])
        with torch.compiler.set_stance("default" if cut < 3 else "fail_on_recompile"):
            found = with_gradients(compiled, tensors, pattern)
        torch.testing.assert_close(found, with_gradients(step, tensors, pattern))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_handle_lives_as_long_as_any_copy_of_its_pattern(duplicate, monkeypatch):
    monkeypatch.setattr(handles, "_recent", SizedCache(lambda entry: 0, 0))
    original = make(77, 7, window(2))
    handle, twin = original._handle, duplicate(original)
    assert twin == original
    del original
    gc.collect()
    assert handles.find(twin._handle) == twin
    entry = weakref.ref(handles._holders[handle])
    del twin
    handles._recent = None
    gc.collect()
    assert entry() is None


def test_tracing_never_drops_a_tangent():
    q, k, v, _ = (each.detach() for each in leaves("torch", batch=1))

    def by_jvp(q):
        return jvp(lambda x: bsviz.attention(x, k, v, PATTERN), (q,), (q,))[1]

    def by_dual(q):
        with forward_ad.dual_level():
            output = bsviz.attention(forward_ad.make_dual(q, q), k, v, PATTERN)
            return forward_ad.unpack_dual(output).tangent

    expected = by_jvp(q)
    for function in (by_jvp, by_dual):
        torch.testing.assert_close(torch.compile(function, backend="aot_eager")(q), expected)
    with FlopCounterMode(display=False):
        torch.testing.assert_close(by_dual(q), expected)
