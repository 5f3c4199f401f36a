"""A card's calibration, and the predictions that are made from it."""

from dataclasses import astuple, dataclass, field
from typing import Any, ClassVar

from pydantic import ConfigDict

from bsviz.bench.calibration.records import Measurements
from bsviz.bench.records import Workload
from bsviz.compute.execution import Execution
from bsviz.prediction.dense import DenseConstants
from bsviz.prediction.model import Constants
from bsviz.prediction.packed import PackedConstants


@dataclass(frozen=True)
class Accuracy:
    """|predicted / measured − 1| on the cases that were not used for fitting."""

    cases: int
    median: float
    percentile_90: float
    largest: float


@dataclass(frozen=True)
class Calibration:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid", allow_inf_nan=False)

    constants: list[Constants]
    """One for each of `measurements.kernels`."""
    dense_constants: dict[int, DenseConstants]
    """By head size."""
    accuracy: Accuracy
    dense_accuracy: Accuracy
    measurements: Measurements
    packed_constants: dict[int, PackedConstants] = field(default_factory=dict)
    """By head size. It is empty if `varlen_attn` was not measured."""
    packed_accuracy: Accuracy | None = None

    def __post_init__(self) -> None:
        kernels = self.measurements.kernels
        head_sizes = {kernel.head_size for kernel in kernels}
        if len(self.constants) != len(kernels) or head_sizes != set(self.dense_constants):
            raise ValueError("its constants are not those of its kernels")
        measured = self.measurements
        records: tuple[Any, ...] = (
            *self.constants,
            *self.dense_constants.values(),
            *self.packed_constants.values(),
            measured.ceilings,
        )
        numbers = [number for record in records for number in astuple(record)]
        numbers += [measured.l2_bytes, measured.memory_bytes, measured.card.multiprocessors]
        numbers += [len(measured.sparse), len(measured.dense)]
        if min(numbers) <= 0:
            raise ValueError("its constants and sizes must be positive")


@dataclass(frozen=True)
class Prediction:
    card: str
    """The name of the calibrated device."""
    workload: Workload
    execution: Execution
    dense_pairs: int
    allowed_pairs: int
    terms_ms: dict[str, float]
    """The parts of the predicted time, by the keys of `model.TERMS`."""
    dense_ms: float
    accuracy: Accuracy
    dense_accuracy: Accuracy
    """The error of the model that gave `dense_ms`: SDPA's or `varlen_attn`'s."""
    extrapolated: bool
    """Whether either time is over twice the longest of its kind in the calibration."""
    lacks_varlen: bool = False
    """Whether the pattern has documents, and the calibration has no times for `varlen_attn`."""

    @property
    def predicted_ms(self) -> float:
        return sum(self.terms_ms.values())

    @property
    def speedup(self) -> float:
        return self.dense_ms / self.predicted_ms

    @property
    def _margin(self) -> float:
        """The model's error at the 90th percentile, as a factor."""
        return 1 + max(self.accuracy.percentile_90, self.dense_accuracy.percentile_90)

    @property
    def is_too_close(self) -> bool:
        """Whether the two times differ by less than the model's error."""
        return 1 / self._margin <= self.speedup <= self._margin

    @property
    def is_above_ideal(self) -> bool:
        """Whether the speedup exceeds the ideal one by more than the model's error."""
        return self.speedup * self.allowed_pairs > self._margin * self.dense_pairs


@dataclass(frozen=True)
class NoPrediction:
    reason: str
    """A sentence."""
