"""Checks one decoding step against the reference, and times it against dense SDPA."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bsviz import wording
from bsviz.bench import baselines
from bsviz.bench.checker import FormulaChecker
from bsviz.bench.kernel_records import UNSTEADY, DecodingStep, StepTime
from bsviz.bench.machine import best_device, device_name, most_tensor_bytes, seeded_tensors
from bsviz.bench.records import MISMATCH, Timing, Workload
from bsviz.bench.timing import Call, Contender, measure_together, warm_up
from bsviz.compute import backends, calls
from bsviz.compute.attention import attention
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.indices import positions
from bsviz.pattern.layout.tokens import token_mask
from bsviz.pattern.pattern import tiles_of
from bsviz.progress import Report, silent
from bsviz_kernels.tuning import tile_side

_QUICK_INTERPRETER_STEPS, _MOST_INTERPRETER_STEPS = 300, 10_000
# Reading this many times the size of the L2 cache leaves none of the keys in it.
_EVICTING_FACTOR = 4
_UNTIMED = "the interpreter's time says nothing about a GPU"


def _checker(workload: Workload, inputs: list[Tensor], allowed: Tensor) -> FormulaChecker:
    """`inputs` are q, k and v, and `allowed` is [keys] booleans."""
    return FormulaChecker(lambda *_: allowed[None], workload, [*inputs, inputs[0]])


def _inputs(workload: Workload, keys: int, device: torch.device) -> list[Tensor]:
    size, limit = workload.tensor_bytes(keys) // workload.group, most_tensor_bytes(device)
    if size > limit:
        raise PatternError(
            f"The keys would take {wording.byte_size(size)}, and the limit on this machine is "
            f"{wording.byte_size(limit)}. Use a smaller batch or fewer key heads."
        )
    return seeded_tensors(workload, 1, keys, device)[:3]


def _backend(workload: Workload, steps: int, device: torch.device) -> str:
    """As in a prefill run, a small job on a machine without a GPU runs in the interpreter."""
    dtype, wanted = getattr(torch, workload.dtype), workload.backend
    is_quick = steps <= _QUICK_INTERPRETER_STEPS and backends.has_triton()
    if (wanted, device.type) == ("auto", "cpu") and is_quick:
        wanted = "interpreter"
    if wanted == "interpreter" and steps > _MOST_INTERPRETER_STEPS:
        raise PatternError(
            f"The interpreter would step through about {steps:,} tiles, and the limit is "
            f"{_MOST_INTERPRETER_STEPS:,}. Use fewer heads, or the PyTorch back end."
        )
    return backends.resolve_for_lists(wanted, device, dtype, workload.head_size)


def _counted_pairs(pattern: Pattern, inputs: list[Tensor], position: int, backend: str) -> int:
    """The pairs that the kernel multiplies for one query head, counted by a separate build."""
    query, key, value = inputs
    call = calls.Call(((pattern,),), position, None, None, backend, return_lse=False)
    given, counter = calls.Inputs(query, key, value), query.new_zeros(1, dtype=torch.int64)
    call.runner(given).forward(call.options(given)._replace(pair_counter=counter), *inputs)
    return int(counter) // query.shape[:2].numel()


def _heads_as_queries(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q.view(*k.shape[:2], -1, q.shape[3]), k, v).reshape(q.shape)


def _dense_contenders(workload: Workload, inputs: list[Tensor]) -> list[Contender]:
    """Every way to call SDPA that runs and matches the reference."""
    query, key, _ = inputs
    checker = _checker(workload, inputs, key.new_ones(key.shape[2], dtype=torch.bool))
    functions: dict[str, Callable[..., Tensor]] = {"": scaled_dot_product_attention}
    if workload.group > 1:
        shared = partial(scaled_dot_product_attention, enable_gqa=True)
        functions = {"": shared, ", grouped heads as queries": _heads_as_queries}
    contenders = []
    for name, settings in baselines.sdpa_backends(query, key.shape[2]).items():
        for suffix, function in functions.items():
            call = partial(function, *inputs)
            # A back end raises RuntimeError for the tensors that it does not take.
            with suppress(RuntimeError), settings():
                output, first_call = warm_up(call, query.device)
                if checker.passes({"output": output}):
                    contenders.append(Contender(f"SDPA {name}{suffix}", call, first_call, settings))
    return contenders


def without_eviction(timings: list[Timing], evictions: list[Timing]) -> list[StepTime]:
    """Subtracts the time of evicting. Gives no times if that time varies by more than a step takes.

    Other work can only slow an eviction down, and subtracting too much would flatter the step. So
    the fastest median is subtracted, and each range grows by the whole range of the evictions.
    """
    median = min(each.median_ms for each in evictions)
    low, high = min(each.low_ms for each in evictions), max(each.high_ms for each in evictions)
    times = [
        StepTime(each.name, each.median_ms - median, each.low_ms - high, each.high_ms - low)
        for each in timings
    ]
    return times if all(each.low_ms > 0 for each in times) else []


def _step_times(contenders: list[Contender], device: torch.device) -> tuple[list[StepTime], bool]:
    """Also says whether a CPU's timing was disturbed.

    In a model, the other layers push the keys out of the L2 cache before the next step. So on a GPU
    each call follows a read of other memory, whose own time is subtracted.
    """
    if device.type != "cuda":
        timings = measure_together(contenders, device)
        times = [StepTime(each.name, each.median_ms, each.low_ms, each.high_ms) for each in timings]
        return times, any(each.disturbed for each in timings)
    l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    evict = torch.ones(_EVICTING_FACTOR * l2_bytes // 4, device=device).sum

    def after_evicting(call: Call) -> Call:
        return lambda: (evict(), call())

    cold = [each._replace(call=after_evicting(each.call)) for each in contenders]
    alone = Contender("evicting", evict, warm_up(evict, device)[1])
    before, *timings, after = measure_together([alone, *cold, alone], device)
    return without_eviction(timings, [before, after]), False


def run_decoding_step(
    pattern: Pattern, workload: Workload, position: int, report: Report = silent
) -> DecodingStep:
    if workload.backward:
        raise PatternError("Decoding has no backward pass.")
    if not 0 <= position < pattern.seq_len:
        raise PatternError(f"position must be from 0 to {pattern.seq_len - 1:,}, not {position:,}.")
    report(0, "Running the decoding kernel (a first run also compiles it)")
    side = tile_side(pattern.block_size)
    tiles = tiles_of(pattern, side)
    visits = int(((tiles.rows == position // side) & (tiles.columns <= position // side)).sum())
    device = torch.device("cpu") if workload.backend == "interpreter" else best_device()
    backend = _backend(workload, (visits + 1) * workload.batch * workload.heads, device)
    workload = replace(workload, backend=backend)

    inputs = query, key, value = _inputs(workload, position + 1, device)
    row = token_mask(pattern, np.array([position], np.int32), positions(position + 1))[0]
    call = partial(attention, query, key, value, pattern, backend=backend, query_start=position)
    output, first_call = warm_up(call, device)
    checker = _checker(workload, inputs, torch.tensor(row, device=device))
    error, allowed = checker.errors({"output": output})["output"], int(row.sum())

    ends = np.cumsum([0, *pattern.document_lengths])
    document_start = int(ends[ends <= position][-1])
    sparse = dense = None
    not_timed, disturbed = _UNTIMED if error.within_tolerance else MISMATCH, False
    if error.within_tolerance and backend != "interpreter":
        report(0.5, "Timing the kernel and SDPA")
        own_document = [query, key[:, :, document_start:], value[:, :, document_start:]]
        contenders = [Contender("bsviz", call, first_call)]
        contenders += _dense_contenders(workload, own_document)
        times, disturbed = _step_times(contenders, device)
        if times:
            sparse, dense = times[0], min(times[1:], key=lambda each: each.median_ms, default=None)
            not_timed = "" if dense else "no SDPA back end takes these tensors"
        else:
            not_timed = UNSTEADY

    # The PyTorch back end gathers whole tiles, and multiplies them with the one query.
    gathers = backend == "torch"
    return DecodingStep(
        workload=workload,
        device=device_name(device),
        position=position,
        dense_keys=position + 1 - document_start,
        allowed_keys=allowed,
        read_keys=visits * side if gathers else allowed,
        executed_pairs=visits * side
        if gathers
        else _counted_pairs(pattern, inputs, position, backend),
        bytes_per_key=key[:, :, 0].nbytes + value[:, :, 0].nbytes,
        error=error,
        sparse=sparse,
        dense=dense,
        not_timed=not_timed,
        disturbed=disturbed,
        on_gpu=device.type == "cuda",
    )
