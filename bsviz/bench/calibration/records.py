"""The raw measurements of a calibration."""

from dataclasses import dataclass
from typing import Any

from bsviz.bench.records import Workload
from bsviz.bench.suite.records import Ceilings, Stamp
from bsviz.pattern import Pattern
from bsviz_kernels.tuning import Card, Config


@dataclass(frozen=True)
class Case:
    """A pattern and the tensors of one forward pass."""

    spec: dict[str, Any]
    batch: int
    heads: int
    key_heads: int
    head_size: int
    dtype: str
    held_out: bool
    """A held-out case is never used for fitting. It only measures the model's error."""

    @property
    def pattern(self) -> Pattern:
        return Pattern.from_dict(self.spec)

    @property
    def workload(self) -> Workload:
        return Workload(
            self.batch, self.heads, self.head_size, self.dtype, key_heads=self.key_heads
        )


@dataclass(frozen=True)
class Sample:
    case: Case
    ms: float
    """The median device time."""


@dataclass(frozen=True)
class Kernel:
    """The forward kernel that ran for one tile side and head size."""

    tile_side: int
    head_size: int
    config: Config


@dataclass(frozen=True)
class Measurements:
    stamp: Stamp
    card: Card
    l2_bytes: int
    ceilings: Ceilings
    kernels: list[Kernel]
    sparse: list[Sample]
    dense: list[Sample]
    """The fastest dense SDPA back end. Only a spec's length, causality and documents matter."""
