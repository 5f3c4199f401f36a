"""The results of the Kernel page's decoding step and simple kernel. This module needs no torch."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bsviz.bench.records import Difference, Timing, Workload
from bsviz.bench.suite.records import Stamp

RECORDED_TIMES_PATH = Path(__file__).with_name("simple_kernel.json")
UNSTEADY = (
    "the timing noise was larger than a step's time. Another program may be using the GPU, "
    "so run it again when the GPU is idle"
)


@dataclass(frozen=True)
class StepTime:
    """One contender's time for a decoding step."""

    name: str
    median_ms: float
    low_ms: float
    high_ms: float
    """The 10th and 90th percentiles. On a GPU, they include the spread of the subtracted time."""


@dataclass(frozen=True)
class DecodingStep:
    """One new token for each sample, against a cache that ends with that token."""

    workload: Workload
    device: str
    position: int
    dense_keys: int
    """The keys so far in the token's own document."""
    allowed_keys: int
    read_keys: int
    """The keys that the back end loads for each key head."""
    executed_pairs: int
    """For one query head. It includes the unused rows and columns of each tile."""
    bytes_per_key: int
    """One token's keys and values, over all samples and key heads."""
    error: Difference
    sparse: StepTime | None
    dense: StepTime | None
    not_timed: str
    """Why a time is missing."""
    disturbed: bool
    on_gpu: bool


@dataclass(frozen=True)
class KernelTimes:
    """The simple and the tuned kernel on the same tensors."""

    stamp: Stamp
    spec: dict[str, Any]
    workload: Workload
    simple: Timing
    tuned: Timing
    dense: Timing | None


@dataclass(frozen=True)
class SimpleRun:
    workload: Workload
    device: str
    tile_side: int
    checked_rows: int
    error: Difference
    times: KernelTimes | None
    """None in the interpreter, and if a kernel does not match the reference."""


@cache
def recorded_kernel_times() -> KernelTimes:
    """benchmarks/record_simple_kernel.py writes the file."""
    return TypeAdapter(KernelTimes).validate_json(RECORDED_TIMES_PATH.read_bytes())
