import numpy as np
import pytest
import torch

import bsviz
from bsviz import wording
from bsviz.bench import baselines, varlen
from bsviz.bench.benchmark import benchmark
from bsviz.bench.checker import Checker
from bsviz.bench.difference import Comparison
from bsviz.bench.machine import random_tensors
from bsviz.bench.records import MISMATCH, Workload
from bsviz.bench.verify import verify
from bsviz.bench.verify_and_time import run_verify_and_time
from bsviz.compute import blockwise
from bsviz.compute.reference import reference_attention
from specs import make, window

SMALL = Workload(heads=2, head_size=16, dtype="float32", backward=True, backend="torch")
CPU = torch.device("cpu")


@pytest.mark.parametrize(("found", "right"), [(np.nan, 0), (np.nan, np.nan), (np.inf, np.inf)])
def test_what_is_not_finite_fails(found, right):
    comparison = Comparison(1, 2)
    comparison.add(0, torch.arange(2), torch.tensor([[1], [found]]), torch.tensor([[1.0], [right]]))
    result = comparison.result("bfloat16")
    assert not result.within_tolerance
    assert result.max_abs is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_wrong_block_fails_and_is_located(dtype):
    pattern = make(1024, 64, window(3), causal=True)
    wrong = pattern.replace(remove_blocks=[[9, 7]])
    workload = Workload(heads=1, dtype=dtype, backward=True)
    checker = Checker(pattern, workload, random_tensors(pattern, workload, CPU))
    errors = checker.errors(checker.run(lambda *tensors: bsviz.attention(*tensors, wrong)))
    assert not any(error.within_tolerance for error in errors.values())
    assert errors["output"].where.argmax() * 4 // 64 == 9
    assert errors["dv"].where.argmax() * 4 // 64 == 7


def test_operator_change_is_apart_from_kernel_error():
    sparse = verify(make(256, 32, window(0), causal=True), SMALL)
    assert sparse.ok
    assert not sparse.sampled
    assert sparse.operator_change.rms_relative > 0.5
    assert not sparse.operator_change.where[:, :32].any()
    dense = verify(make(256, 32, {"type": "dense"}, causal=True, documents=[99, 157]), SMALL)
    assert dense.operator_change.max_abs == 0


def test_operator_change_equals_a_plain_computation_whatever_ran_before():
    # The dense output is cached, and the reference skips keys: 1,100 rows make two bands.
    first = make(1100, 32, window(1), causal=True)
    others = {"rules": [window(3)]}, {"causal": False}, {"documents": [500, 600]}
    workload = Workload(heads=2, head_size=8, dtype="float32", backend="torch")
    for pattern in (first, *(first.replace(**change) for change in others)):
        tensors = random_tensors(pattern, workload, CPU)[:3]
        sparse, dense = (
            reference_attention(*tensors, torch.from_numpy(each.token_mask()))
            for each in (pattern, pattern.replace(rules=[{"type": "dense"}]))
        )
        expected = float((sparse - dense).norm() / dense.norm())
        assert verify(pattern, workload).operator_change.rms_relative == pytest.approx(expected)


def test_verify_and_time_checks_as_much_as_verify_does():
    pattern = make(300, 32, window(1), causal=True)
    result = run_verify_and_time(pattern, SMALL)
    assert result.verification == verify(pattern, SMALL)
    assert (result.verification.checked_rows, result.benchmark.not_measured) == (300, {})


def test_a_wrong_back_end_is_not_timed(monkeypatch):
    monkeypatch.setattr(
        blockwise, "forward", lambda plan, options, q, k, v: (v.clone(), v[..., 0].clone())
    )
    pattern = make(64, 16, window(0))
    result = run_verify_and_time(pattern, SMALL)
    assert not result.verification.ok
    for timed in (result.benchmark, benchmark(pattern, SMALL)):
        assert (timed.sparse, timed.not_measured["sparse"]) == (None, MISMATCH)


def test_a_pattern_whose_true_gradients_are_zero_passes():
    assert verify(make(128, 16, window(0, "tokens")), SMALL).ok
    assert verify(make(128, 16), SMALL).ok


def test_a_long_input_is_sampled_and_a_nan_elsewhere_is_still_found():
    pattern = make(16_384, 64, window(1))
    workload = Workload(heads=8, head_size=16, dtype="float32", backend="torch")
    checker = Checker(pattern, workload, random_tensors(pattern, workload, CPU))
    assert (len(set(checker.rows)), checker.rows[0], checker.rows[-1]) == (512, 0, 16_383)
    unchecked = torch.tensor([min(set(range(100)) - set(checker.rows))])
    results = checker.run(
        lambda *tensors: bsviz.attention(*tensors, pattern).index_fill(2, unchecked, torch.nan)
    )
    assert not checker.passes(results)


def test_speedup_is_the_ratio_of_the_medians():
    result = benchmark(make(512, 64, window(0)), SMALL)
    assert result.speedup == result.dense.median_ms / result.sparse.median_ms
    assert result.speedup_over_masked == result.masked.median_ms / result.sparse.median_ms
    assert (result.ideal_speedup, result.execution.executed_pairs) == (8, 8 * 64**2)
    assert result.sparse.peak_bytes >= 3 * 2 * 512 * 16 * 4


@pytest.mark.parametrize("documents", [[100, 100, 56], [2] * 1030])
def test_the_dense_baseline_may_skip_other_documents(documents):
    pattern = make(sum(documents), 64, window(0), documents=documents, causal=True)
    timings = baselines.dense_timings(pattern, SMALL, random_tensors(pattern, SMALL, CPU))
    names = {timing.name for timing in timings}
    assert {"SDPA flash, ignoring documents", "SDPA flash, by document"} <= names
    assert timings[0].median_ms == min(timing.median_ms for timing in timings)


@pytest.mark.gpu
@pytest.mark.parametrize(("causal", "backward"), [(True, True), (False, False)])
def test_on_a_gpu_the_dense_baseline_may_be_the_kernel_for_packed_documents(causal, backward):
    pattern = make(1024, 64, window(0), documents=[100, 1, 600, 323], causal=causal)
    workload = Workload(batch=2, heads=4, key_heads=2, backward=backward)
    tensors = random_tensors(pattern, workload, torch.device("cuda"))
    names = {timing.name for timing in baselines.dense_timings(pattern, workload, tensors)}
    assert {"varlen_attn", "SDPA flash, by document"} <= names


@pytest.mark.parametrize("key_heads", [2, 4])
def test_the_kernel_for_packed_documents_is_told_of_shared_keys_only_if_there_are_any(
    key_heads, monkeypatch
):
    seen = {}
    monkeypatch.setattr(varlen, "_HAS_GQA_FLAG", True)
    monkeypatch.setattr(varlen, "varlen_attn", lambda q, *_, **options: seen.update(options) or q)
    q, k = torch.randn(2, 4, 8, 16), torch.randn(2, key_heads, 8, 16)
    assert torch.equal(varlen.attention_for([3, 5] * 2, False, CPU)(q, k, k), q)
    assert seen.get("enable_gqa", False) == (key_heads == 2)


def test_the_interpreter_reports_no_speedup():
    result = benchmark(make(64, 16, window(0)), Workload(backend="interpreter"))
    assert (result.sparse, result.speedup) == (None, None)


def test_jobs_that_are_too_large_are_refused():
    with pytest.raises(bsviz.PatternError, match="interpreter would step through"):
        verify(bsviz.preset("dense"), Workload(backend="interpreter"))
    with pytest.raises(bsviz.PatternError, match="smaller batch"):
        verify(bsviz.preset("dense"), Workload(batch=10**6))


def test_rounding_never_hides_a_loss_or_a_small_share():
    assert [wording.ratio(x) for x in (0.004, 0.62, 0.999)] == ["0.004×", "0.62×", "0.99×"]
    assert [wording.percent(x) for x in (0.00004, 0.9999, 1)] == ["0.004%", ">99.9%", "100.0%"]
    assert [wording.milliseconds(x) for x in (8.02e-6, 1e-4)] == ["0.00000802 ms", "0.000100 ms"]
