"""Checks the simple kernel, and on a GPU times it beside the tuned kernel."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bsviz.bench import baselines
from bsviz.bench.benchmark import time_sparse
from bsviz.bench.checker import Checker
from bsviz.bench.kernel_records import KernelTimes, SimpleRun
from bsviz.bench.machine import best_device, device_name, random_tensors
from bsviz.bench.records import Timing, Workload
from bsviz.bench.suite.measuring import stamp
from bsviz.bench.timing import Call, measure
from bsviz.compute import backends
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import tiles_of
from bsviz.progress import Report, silent, within
from bsviz_kernels.simple.snapshots import capture
from bsviz_kernels.tiles import Tiles
from bsviz_kernels.tuning import padded_head_size, tile_side

_INTERPRETED_ROWS, _MOST_INTERPRETED_STEPS = 16, 3000
# The heads of all samples are the second axis of the kernel's grid, which CUDA limits.
_MOST_HEADS = 65_535
# A tile of keys may take this many bytes, so that the loop fits in any card's shared memory.
_MOST_TILE_BYTES = 2**14


def _side(pattern: Pattern, query: Tensor) -> int:
    row_bytes = padded_head_size(query.shape[3]) * query.element_size()
    return min(tile_side(pattern.block_size), 64, _MOST_TILE_BYTES // row_bytes)


def _by_head(checker: Checker) -> list[Tensor]:
    """q, k and v as the simple kernel takes them: [batch × heads, tokens, head size]."""
    heads = checker.workload.heads
    return [x.repeat_interleave(heads // x.shape[1], 1).flatten(0, 1) for x in checker.inputs]


def _interpreted(checker: Checker, tiles: Tiles, report: Report) -> Tensor:
    """Computes the rows of tiles that hold a checked query. The other rows are 0."""
    kept = np.isin(tiles.rows, checker.rows // tiles.height)
    tiles = replace(
        tiles, rows=tiles.rows[kept], columns=tiles.columns[kept], mask_ids=tiles.mask_ids[kept]
    )
    q, k, v = (each.float().numpy() for each in _by_head(checker))
    if (steps := len(q) * (len(tiles.rows) + tiles.row_count)) > _MOST_INTERPRETED_STEPS:
        raise PatternError(
            f"The interpreter would step through about {steps:,} tiles of the simple kernel, and "
            f"the limit is {_MOST_INTERPRETED_STEPS:,}. Use fewer tokens or heads."
        )
    outputs = []
    for head in range(len(q)):
        report(head / len(q), "Running the simple kernel in Triton's interpreter")
        programs = capture(q[head], k[head], v[head], tiles)
        outputs.append(np.concatenate([snapshots[-1].values["out"] for snapshots in programs]))
    return torch.from_numpy(np.stack(outputs))[:, : q.shape[1], : q.shape[2]]


def _launch(checker: Checker, tiles: Tiles) -> Call:
    from bsviz_kernels.simple.attention import prepare

    q, k, v = _by_head(checker)
    if len(q) > _MOST_HEADS:
        raise PatternError(f"The simple kernel takes up to {_MOST_HEADS:,} heads over all samples.")
    return prepare(q, k, v, tiles)


def _times(checker: Checker, launch: Call) -> KernelTimes | None:
    request = checker.pattern, checker.workload, checker.tensors
    tuned = time_sparse(*request)[1]
    if not isinstance(tuned, Timing):
        return None
    simple = measure("simple kernel", launch, checker.device)
    try:
        dense = baselines.dense_timings(*request)[0]
    except baselines.NotMeasuredError:
        dense = None
    return KernelTimes(stamp(), checker.pattern.brief(), checker.workload, simple, tuned, dense)


def run_simple(pattern: Pattern, workload: Workload, report: Report = silent) -> SimpleRun:
    if workload.backward or workload.backend == "torch":
        raise PatternError("The simple kernel has only a forward pass, and runs only in Triton.")
    backend, device = workload.backend, best_device()
    if backend == "auto":
        backend = "interpreter" if backends.obstacle("triton", device) else "triton"
    backends.resolve(backend, device, getattr(torch, workload.dtype), workload.head_size)
    workload, on_gpu = replace(workload, backend=backend), backend == "triton"
    device = device if on_gpu else torch.device("cpu")

    report(0, "Running the simple kernel")
    tensors = random_tensors(pattern, workload, device)
    checker = Checker(pattern, workload, tensors, None if on_gpu else _INTERPRETED_ROWS)
    tiles = tiles_of(pattern, _side(pattern, tensors[0]))
    launch = _launch(checker, tiles) if on_gpu else None
    output = launch() if launch else _interpreted(checker, tiles, within(report, 0, 0.9))
    error = checker.errors({"output": output.reshape(tensors[0].shape)})["output"]
    report(0.9, "Timing both kernels")
    return SimpleRun(
        workload,
        device_name(device),
        tiles.height,
        len(checker.rows),
        error,
        _times(checker, launch) if launch and error.within_tolerance else None,
    )
