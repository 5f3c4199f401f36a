"""Describes this machine, chooses the device for a workload, and makes its random tensors."""

import importlib.metadata
import os
import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from bsviz.analysis.work.counts import work
from bsviz.bench.records import Machine, Workload
from bsviz.compute import backends
from bsviz.compute.execution import BACKENDS
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.progress import Report, silent
from bsviz_kernels.tuning import tile_side

MAX_CPU_TENSOR_BYTES = 2**29
MAX_INTERPRETER_STEPS = 20_000
_QUICK_INTERPRETER_STEPS = 600
# Inputs, output, gradients, scratch memory and the baselines' copies are in memory at the same time.
_TENSORS_ALIVE = 16


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} (CPU, {os.cpu_count()} cores)"


def versions(*optional: str) -> dict[str, str]:
    found = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if backends.has_triton():
        found["triton"] = importlib.metadata.version("triton")
    for package in optional:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def describe_machine(report: Report = silent) -> Machine:
    device = best_device()
    obstacles = {name: backends.obstacle(name, device) for name in BACKENDS if name != "auto"}
    return Machine(device_name(device), device.type == "cuda", obstacles, versions())


def place(
    pattern: Pattern, workload: Workload, prefer_kernel: bool = False
) -> tuple[Workload, torch.device]:
    """Gives the workload with "auto" replaced by a back end, and the device that it runs on.

    With `prefer_kernel`, a small job on a machine without a GPU runs in the Triton interpreter.
    """
    device = torch.device("cpu") if workload.backend == "interpreter" else best_device()
    dtype = getattr(torch, workload.dtype)
    backend = backends.resolve(workload.backend, device, dtype, workload.head_size)
    if backend == "interpreter":
        if (steps := _interpreter_steps(pattern, workload)) > MAX_INTERPRETER_STEPS:
            raise PatternError(
                f"The interpreter would step through about {steps:,} tiles, and the limit is "
                f"{MAX_INTERPRETER_STEPS:,}. Use fewer tokens or heads, or the PyTorch back end."
            )
    elif (
        prefer_kernel
        and (workload.backend, device.type) == ("auto", "cpu")
        and backends.has_triton()
        and workload.head_size <= backends.MAX_KERNEL_HEAD_SIZE
        and _interpreter_steps(pattern, workload) <= _QUICK_INTERPRETER_STEPS
    ):
        backend = "interpreter"
    return replace(workload, backend=backend), device


def _interpreter_steps(pattern: Pattern, workload: Workload) -> int:
    """Estimates how many tiles the interpreter computes. Each takes about 10 ms.

    The work at the start and end of a row counts as one more tile.
    """
    side = tile_side(pattern.block_size)
    spans = -(-pattern.block_size // side) + (pattern.block_size % side > 0)
    tiles = min(work(pattern).active_blocks * spans**2, (-(-pattern.seq_len // side)) ** 2)
    passes = 3 if workload.backward else 1
    return (tiles + pattern.seq_len // side + 1) * workload.batch * workload.heads * passes


def most_tensor_bytes(device: torch.device) -> int:
    """The largest input that a run on this device may allocate."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // _TENSORS_ALIVE
    return MAX_CPU_TENSOR_BYTES


def random_tensors(pattern: Pattern, workload: Workload, device: torch.device) -> list[Tensor]:
    """Gives `seeded_tensors` for the pattern's length, or refuses if they are too large."""
    shape = (workload.batch, workload.heads, pattern.seq_len, workload.head_size)
    size, limit = workload.tensor_bytes(pattern.seq_len), most_tensor_bytes(device)
    if size > limit:
        raise PatternError(
            f"Each tensor of {list(shape)} would take {size / 2**30:,.1f} GiB, and the limit on "
            f"this machine is {limit / 2**30:,.1f} GiB. Use a smaller batch or fewer heads."
        )
    return seeded_tensors(workload, pattern.seq_len, pattern.seq_len, device)


def seeded_tensors(
    workload: Workload, queries: int, keys: int, device: torch.device
) -> list[Tensor]:
    """Gives q, k, v and an output gradient, each [batch, heads or key heads, tokens, head size].

    The values are standard normal, and a fixed seed makes them the same on every call.
    """
    of_query = (workload.batch, workload.heads, queries, workload.head_size)
    of_key = (workload.batch, workload.heads // workload.group, keys, workload.head_size)
    generator, dtype = torch.Generator(device).manual_seed(0), getattr(torch, workload.dtype)
    tensors = [
        torch.randn(shape, generator=generator, dtype=dtype, device=device)
        for shape in (of_query, of_key, of_key, of_query)
    ]
    for tensor in tensors[:3]:
        tensor.requires_grad_(workload.backward)
    return tensors


def stored_by_token(tensors: list[Tensor]) -> list[Tensor]:
    """The same tensors, stored as [batch, tokens, heads, head size], which some peers expect."""
    return [
        each.detach()
        .transpose(1, 2)
        .contiguous()
        .transpose(1, 2)
        .requires_grad_(each.requires_grad)
        for each in tensors
    ]
