"""What each command does. torch is imported only by those that need it."""

import os
import sys
from argparse import Namespace
from dataclasses import asdict, fields, replace
from typing import Any

from bsviz.analysis.reach import reach
from bsviz.analysis.warnings import warnings_for
from bsviz.analysis.work import work
from bsviz.cli import output, speed
from bsviz.compute.records import MISMATCH, Workload, usual_workload
from bsviz.errors import PatternError
from bsviz.formats import load
from bsviz.pattern import PRESETS, Pattern, preset
from bsviz.pattern.presets import preset_key

MISMATCH_STATUS = 1
BENCH_PRESET = "bigbird"


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _pattern(arguments: Namespace) -> Pattern:
    overrides = _given(arguments, "seq_len", "block_size", "causal")
    name = arguments.file
    if name is None:
        return preset(BENCH_PRESET, **overrides)
    if preset_key(name) in PRESETS and not os.path.isfile(name):
        return preset(name, **overrides)
    if not os.path.exists(name):
        raise PatternError(f"{name} is neither a file nor a preset ({', '.join(PRESETS)}).")
    return load(name, **overrides)


def _workload(arguments: Namespace, backward: bool) -> Workload:
    import torch

    usual = usual_workload(torch.cuda.is_available() and arguments.backend != "interpreter")
    given = _given(arguments, *(field.name for field in fields(Workload)))
    return replace(replace(usual, backward=backward), **given)


def _identity(pattern: Pattern) -> dict[str, Any]:
    return {name: getattr(pattern, name) for name in ("name", "seq_len", "block_size", "causal")}


def stats(arguments: Namespace) -> int:
    pattern = _pattern(arguments)
    figures = _identity(pattern) | asdict(work(pattern)) | asdict(reach(pattern))
    warnings = warnings_for(pattern)
    if arguments.json:
        output.print_json(figures | {"warnings": warnings})
    else:
        output.print_stats(figures)
        for warning in warnings:
            print(f"bsviz: warning: {warning}", file=sys.stderr)
    return 0


def verify(arguments: Namespace) -> int:
    pattern = _pattern(arguments)
    from bsviz.compute.verify import verify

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
    fixed = _given(arguments, "file", "seq_len", "block_size", "causal", "head_size", "backward")
    if arguments.suite and not arguments.sweep and fixed:
        raise PatternError(f"--suite has its own patterns and sizes; leave out {', '.join(fixed)}.")
    if not (arguments.suite or arguments.sweep) and _given(arguments, "flex", "record"):
        raise PatternError("--flex and --record go with --suite or --sweep.")
    pattern = _pattern(arguments)
    workload = _workload(arguments, backward=False)
    if arguments.suite or arguments.sweep:
        return 0 if speed.run(arguments, pattern, workload) else _mismatch()

    from bsviz.compute.benchmark import benchmark

    result = benchmark(pattern, workload)
    if arguments.json:
        output.print_json(_identity(pattern) | asdict(work(pattern)) | output.flattened(result))
    else:
        output.print_benchmark(pattern, result)
    return _mismatch() if result.not_measured.get("sparse") == MISMATCH else 0
