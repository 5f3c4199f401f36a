"""The raw measurements of a calibration."""

from dataclasses import dataclass, field
from typing import Any

from bsviz.bench.records import DTYPE_BYTES, Workload
from bsviz.bench.suite.records import Ceilings, Stamp
from bsviz.pattern import Pattern
from bsviz.pattern.pattern import layout_of
from bsviz_kernels import tile_choice, tuning
from bsviz_kernels.tuning import Card, Config


def _shapes(block_size: int, workload: Workload, card: Card) -> tile_choice.Shapes:
    sizes = DTYPE_BYTES[workload.dtype], workload.head_size, block_size
    return tile_choice.Shapes(card, *sizes, alike_heads=workload.group)


def packs_heads(side: int, workload: Workload, card: Card) -> bool:
    """Whether shared key heads select another kernel, which is not calibrated."""
    return _shapes(side, workload, card).packs_heads(side)


def forward_side(pattern: Pattern, workload: Workload, card: Card) -> int:
    """The tile side that the forward pass chooses on this card."""
    shapes, heads = _shapes(pattern.block_size, workload, card), workload.batch * workload.heads
    return tile_choice.for_blocks(shapes, [layout_of(pattern).tiles()], heads).forward_side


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
    tile_side: int | None = None
    """The side of the sparse kernel's tiles. None stands for the side that suits the block size."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.tile_side or tuning.tile_side(self.case.spec["block_size"]), self.case.head_size


@dataclass(frozen=True)
class Kernel:
    """The forward kernel that ran for one tile side and head size."""

    tile_side: int
    head_size: int
    config: Config

    @property
    def shape(self) -> tuple[int, int]:
        return self.tile_side, self.head_size

    def runs(self, side: int, workload: Workload, card: Card) -> bool:
        """Whether today's tuning chooses this kernel. Shared key heads can select another one."""
        chosen = _shapes(side, workload, card).configs(side).forward
        return (side, workload.head_size) == self.shape and self.config in (chosen, chosen.fallback)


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
    packed: list[Sample] = field(default_factory=list)
    """`varlen_attn` on packed documents."""
