"""The raw measurements of a calibration."""

from dataclasses import dataclass
from typing import Any

from bsviz.bench.records import DTYPE_BYTES, Workload
from bsviz.bench.suite.records import Ceilings, Stamp
from bsviz.pattern import Pattern
from bsviz_kernels.tuning import Card, Config, choose, tile_side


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

    def has_shape(self, block_size: int, workload: Workload) -> bool:
        return (tile_side(block_size), workload.head_size) == (self.tile_side, self.head_size)

    def runs(self, block_size: int, workload: Workload, card: Card) -> bool:
        """Whether today's tuning chooses this kernel. Shared key heads can select another one."""
        sizes = DTYPE_BYTES[workload.dtype], workload.head_size, block_size
        chosen = choose(card, *sizes, alike_heads=workload.group).forward
        return self.has_shape(block_size, workload) and self.config in (chosen, chosen.fallback)


@dataclass(frozen=True)
class Measurements:
    stamp: Stamp
    card: Card
    l2_bytes: int
    memory_bytes: int
    ceilings: Ceilings
    kernels: list[Kernel]
    sparse: list[Sample]
    dense: list[Sample]
    """The fastest dense SDPA back end. Only a spec's length, causality and documents matter."""
