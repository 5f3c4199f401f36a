"""The commands `stats`, `verify`, `bench` and `schema`. Each imports torch only if it needs it."""

import sys
from argparse import Namespace
from dataclasses import asdict, fields, replace
from typing import Any

from bsviz.analysis.cost.stack_cost import head_costs, total_cost
from bsviz.analysis.reach.summary import reach
from bsviz.analysis.work.counts import work
from bsviz.analysis.work.warnings import warnings_for
from bsviz.bench.records import MISMATCH, Workload, usual_workload
from bsviz.cli import output, speed
from bsviz.cli.source import chosen_pattern, given, reading_of
from bsviz.errors import PatternError
from bsviz.formats.exports import json_schema
from bsviz.pattern import Pattern, Stack

MISMATCH_STATUS = 1


def _workload(arguments: Namespace, backward: bool) -> Workload:
    import torch

    usual = usual_workload(torch.cuda.is_available() and arguments.backend != "interpreter")
    chosen = given(
        arguments, *(field.name for field in fields(Workload) if field.name in arguments)
    )
    return replace(replace(usual, backward=backward), **chosen)


def _identity(pattern: Pattern) -> dict[str, Any]:
    return {name: getattr(pattern, name) for name in ("name", "seq_len", "block_size", "causal")}


def _stack_metrics(stack: Stack, heads: int | None) -> dict[str, Any]:
    """Counts are summed over the listed layers, each with all heads."""
    if stack.model:
        stack.model.require_heads(heads)
        heads = max(layer.heads for layer in stack.model.layers)
    layers, heads = len(stack.layers), max(map(len, stack.layers)) if heads is None else heads
    cost = total_cost(stack, head_costs(stack), layers, heads)
    shape = {"seq_len": stack.seq_len, "layers": layers, "heads": heads}
    return shape | asdict(cost) | {"density": cost.density} | asdict(reach(stack))


def stats(arguments: Namespace) -> int:
    reading = reading_of(arguments)
    if reading.is_single or given(arguments, "layer", "head"):
        patterns = [pattern := chosen_pattern(arguments, reading)]
        metrics = _identity(pattern) | asdict(work(pattern)) | asdict(reach(pattern))
    else:
        patterns = list(reading.stack.distinct)
        metrics = _stack_metrics(reading.stack, arguments.heads)
    warnings = list(dict.fromkeys(text for each in patterns for text in warnings_for(each)))
    if arguments.json:
        output.print_json(metrics | {"warnings": warnings})
    else:
        output.print_stats(metrics)
        for warning in warnings:
            output.warn(warning)
    return 0


def verify(arguments: Namespace) -> int:
    pattern = chosen_pattern(arguments)
    from bsviz.bench.verify import verify

    result = verify(pattern, _workload(arguments, backward=True))
    if arguments.json:
        output.print_json(_identity(pattern) | output.flattened(result))
    else:
        output.print_verification(pattern, result)
    if result.ok:
        return 0
    failed = [name for name, error in result.kernel_error.items() if not error.within_tolerance]
    return _mismatch(f" in {', '.join(failed)}")


def _mismatch(where: str = "") -> int:
    print(f"bsviz: mismatch with the reference{where}.", file=sys.stderr)
    return MISMATCH_STATUS


def bench(arguments: Namespace) -> int:
    fixed = given(arguments, "file", "seq_len", "block_size", "causal", "head_size", "backward")
    if arguments.suite and not arguments.sweep and fixed:
        raise PatternError(f"--suite has its own patterns and sizes; leave out {', '.join(fixed)}.")
    fixed |= given(arguments, "batch", "heads", "dtype", "backend")
    if arguments.loops and not (arguments.suite or arguments.sweep) and fixed:
        raise PatternError(f"--loops has its own patterns and sizes; leave out {', '.join(fixed)}.")
    is_experiment = arguments.suite or arguments.loops or arguments.sweep
    if not is_experiment and given(arguments, "flex", "record"):
        raise PatternError("--flex and --record go with --suite, --loops or --sweep.")
    pattern = chosen_pattern(arguments)
    workload = _workload(arguments, backward=False)
    if is_experiment:
        return 0 if speed.run(arguments, pattern, workload) else _mismatch()

    from bsviz.bench.benchmark import benchmark

    result = benchmark(pattern, workload)
    if arguments.json:
        output.print_json(_identity(pattern) | asdict(work(pattern)) | output.flattened(result))
    else:
        output.print_benchmark(pattern, result)
    return _mismatch() if result.not_measured.get("sparse") == MISMATCH else 0


def schema(arguments: Namespace) -> int:
    print(json_schema(), end="")
    return 0
