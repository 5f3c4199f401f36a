"""The inputs and results of verification and timing. This module does not import torch."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bsviz.compute.execution import Execution
from bsviz.errors import PatternError

BACKEND_TITLES = {
    "triton": "Triton kernel on the GPU",
    "interpreter": "Triton kernel in the CPU interpreter",
    "torch": "Block-wise PyTorch",
}
MISMATCH = "its result did not match the reference"
CUT_SHORT = "its measurement was cut short, perhaps for lack of memory"
DISTURBED = (
    "The timing was disturbed: the machine was busy, so the run had to wait for the processor. "
    "These times are not reliable. Run it again when the machine is quieter."
)
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}

TOLERANCES = {"bfloat16": (2e-2, 1e-2), "float16": (2.5e-3, 1.25e-3), "float32": (2e-5, 1e-5)}
"""For each dtype, the limits on max|error| / max|reference| and on RMS(error) / RMS(reference)."""


@dataclass(frozen=True)
class Workload:
    """The shape and dtype of the random tensors that a pattern is run on, and how it is run."""

    batch: int = 1
    heads: int = 16
    head_size: int = 64
    dtype: str = "bfloat16"
    backward: bool = False
    backend: str = "auto"
    key_heads: int | None = None
    """The heads of k and v, which consecutive query heads share. None means as many as `heads`."""

    def __post_init__(self) -> None:
        for name in ("batch", "heads", "head_size"):
            if getattr(self, name) < 1:
                raise PatternError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if self.dtype not in DTYPE_BYTES:
            raise PatternError(f"dtype is {self.dtype!r}; use one of {', '.join(DTYPE_BYTES)}.")
        if self.key_heads is not None and (self.key_heads < 1 or self.heads % self.key_heads):
            raise PatternError(
                f"key_heads must divide the {self.heads} heads, not {self.key_heads}."
            )

    @property
    def group(self) -> int:
        """How many query heads share one key head."""
        return self.heads // (self.key_heads or self.heads)

    def tensor_bytes(self, tokens: int) -> int:
        """The size of q."""
        return self.batch * self.heads * tokens * self.head_size * DTYPE_BYTES[self.dtype]


def usual_workload(has_gpu: bool) -> Workload:
    """The default workload: the size of a real model's layer on a GPU, and a small one on a CPU."""
    return Workload() if has_gpu else Workload(heads=2, dtype="float32")


@dataclass(frozen=True)
class Machine:
    device: str
    """The card's or the processor's name."""
    has_gpu: bool
    backends: dict[str, str | None]
    """For each back end, why it cannot run here, or None."""
    versions: dict[str, str]


@dataclass(frozen=True)
class Difference:
    """The difference between a tensor and its reference. A number that is not finite is None."""

    max_abs: float | None
    max_relative: float | None
    rms_relative: float | None
    within_tolerance: bool
    where: NDArray[np.float64] = field(compare=False, repr=False)
    """[heads, token bins]: the largest difference. NaN means not compared, and inf not finite."""


@dataclass(frozen=True)
class Verification:
    ok: bool
    workload: Workload
    execution: Execution
    device: str
    checked_rows: int
    sampled: bool
    tokens_per_bin: int
    kernel_error: dict[str, Difference]
    """For "output", and for "dq", "dk" and "dv" if the backward pass ran."""
    operator_change: Difference
    """How the sparse reference differs from dense attention. No kernel or tolerance is involved."""


@dataclass(frozen=True)
class Timing:
    name: str
    median_ms: float
    """Device time on a GPU, wall time on a CPU."""
    low_ms: float
    high_ms: float
    """The 10th and 90th percentiles."""
    call_ms: float
    """The wall time of one call from Python, until its result is ready."""
    peak_bytes: int
    """The peak memory of one call. It includes the results but not the inputs."""
    samples: int | None = None
    """The number of measurements behind the median and percentiles; None in older recordings."""
    threads: int | None = None
    """How many threads PyTorch computed with on a CPU; None on a GPU."""
    disturbed: bool = False
    """Whether the process had to wait for the processor, which makes a CPU time unreliable."""

    def beats(self, other: "Timing") -> bool:
        """Whether this is clearly faster: the percentile ranges are apart, and neither is
        disturbed.
        """
        return self.high_ms < other.low_ms and not (self.disturbed or other.disturbed)

    def ties(self, other: "Timing") -> bool:
        return not self.beats(other) and not other.beats(self)


@dataclass(frozen=True)
class Benchmark:
    workload: Workload
    execution: Execution
    device: str
    versions: dict[str, str]
    schedule_ms: float
    """The time to build the block layout and the schedules, without drawing the random blocks."""
    compile_ms: float | None
    """How much longer the first call took than a later one. It is small if the kernel was cached."""
    sparse: Timing | None
    dense: Timing | None
    """The fastest of the dense SDPA back ends and, with documents, `varlen_attn`."""
    masked: Timing | None
    """The fastest SDPA back end that takes the same mask."""
    speedup: float | None
    speedup_over_masked: float | None
    ideal_speedup: float | None
    not_measured: dict[str, str]
    """For each of "sparse", "dense" and "masked" that is None, the reason."""
    disturbed: bool = False
    """Whether a timing was disturbed. The speedups then do not say which contender is faster."""

    @property
    def on_gpu(self) -> bool:
        """Only a timing on a CPU has a number of threads."""
        return self.sparse.threads is None if self.sparse else self.workload.backend == "triton"


@dataclass(frozen=True)
class VerifyAndTimeResult:
    """A verification and a benchmark of the same pattern on the same back end."""

    verification: Verification
    benchmark: Benchmark
