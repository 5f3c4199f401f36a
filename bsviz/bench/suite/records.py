"""The results of the speed experiments. A recording file holds these records as JSON."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import ConfigDict

from bsviz import wording
from bsviz.bench.records import DTYPE_BYTES, Timing, Workload
from bsviz.compute.execution import Execution

OURS, DENSE, FLEX = "bsviz", "dense", "flex"
FA4, NSA, VARLEN, SLICED = "fa4", "nsa", "varlen", "sliced"
FUSED = "fused"
"""bsviz with `deterministic=False`. It is timed only where that selects the fused backward pass."""


@dataclass(frozen=True)
class Stamp:
    """Where and when a measurement was made."""

    device: str
    date: str
    versions: dict[str, str]
    threads: int | None = None
    """How many threads PyTorch computed with on a CPU; None on a GPU."""

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        threads = f", timed on {wording.counted(self.threads, 'thread')}" if self.threads else ""
        return f"{self.device}{threads}, {self.date}, {versions}"


class Timed:
    """A record with a timing for each contender, or the reason that it has none."""

    timings: dict[str, Timing]
    not_measured: dict[str, str]

    def store(self, contender: str, found: Timing | str) -> None:
        if isinstance(found, str):
            self.not_measured[contender] = found
        else:
            self.timings[contender] = found

    def median(self, contender: str) -> float | None:
        return self.timings[contender].median_ms if contender in self.timings else None

    def speedup(self, over: str, contender: str = OURS) -> float | None:
        theirs, ours = self.median(over), self.median(contender)
        return theirs / ours if theirs and ours else None


@dataclass
class Point(Timed):
    """One pattern on one workload. Every timing in it passed a check against the reference."""

    series: str
    x: float
    workload: Workload
    seq_len: int = 0
    block_size: int = 0
    dense_pairs: int = 0
    allowed_pairs: int = 0
    execution: Execution | None = None
    schedule_ms: float | None = None
    compile_ms: float | None = None
    timings: dict[str, Timing] = field(default_factory=dict)
    """OURS, FUSED, FLEX, FA4, DENSE for the fastest dense method, and each dense method by name."""
    not_measured: dict[str, str] = field(default_factory=dict)

    @property
    def disturbed(self) -> bool:
        return any(timing.disturbed for timing in self.timings.values())

    @property
    def gain_over_faster_peer(self) -> float | None:
        """The speedup over the faster of FlexAttention and FlashAttention-4, of those that ran."""
        return min(filter(None, map(self.speedup, (FLEX, FA4))), default=None)

    @property
    def best_gain_over_faster_peer(self) -> float | None:
        """The same for the faster of the default and the fused backward pass."""
        gain = self.gain_over_faster_peer
        return gain and gain * max(1, self.speedup(OURS, FUSED) or 1)

    def beats(self, contender: str, other: str) -> bool:
        return self.timings[contender].beats(self.timings[other])

    @property
    def is_above_ideal(self) -> bool:
        """Whether the speedup over dense exceeds the ideal one by more than the times' spreads."""
        if not self.speedup(DENSE) or self.disturbed:
            return False
        least_gain = self.timings[DENSE].low_ms / self.timings[OURS].high_ms
        return least_gain * self.allowed_pairs > self.dense_pairs

    @property
    def forward_tflops(self) -> float | None:
        """TFLOP/s on the executed pairs. The two matrix products take 4 FLOPs per pair and feature."""
        ours, workload = self.median(OURS), self.workload
        if workload.backward or not ours or not self.execution:
            return None
        features = workload.batch * workload.heads * workload.head_size
        return 4 * self.execution.executed_pairs * features / ours / 1e9


@dataclass(frozen=True)
class Ceilings:
    """The device's measured peak rates."""

    tflops: float
    """The TFLOP/s of one large matrix product."""
    gigabytes_a_second: float
    """The bandwidth of one large copy, counting both the bytes read and the bytes written."""

    @property
    def ridge(self) -> float:
        """The operations per byte above which arithmetic is the limit, and no longer memory."""
        return 1000 * self.tflops / self.gigabytes_a_second


@dataclass(frozen=True)
class Breakdown:
    """The measurements that explain the gap between a forward pass's ideal and measured speedup."""

    stamp: Stamp
    spec: dict[str, Any]
    point: Point
    ceilings: Ceilings
    blocks_a_row: list[int]
    metadata_bytes: int
    """The size of the forward schedule on the device, for all heads."""

    def expected_ms(self) -> dict[str, float]:
        """The two measured times, and the times that the pair counts predict at the dense rate."""
        point, dense, ours = self.point, self.point.median(DENSE), self.point.median(OURS)
        if not (dense and ours and point.execution):
            return {}
        return {
            "Dense pairs, measured": dense,
            "Allowed pairs at that rate": dense * point.allowed_pairs / point.dense_pairs,
            "Executed pairs at that rate": dense
            * point.execution.executed_pairs
            / point.dense_pairs,
            "Sparse kernel, measured": ours,
        }

    @property
    def gigabytes_a_second(self) -> float | None:
        """The bandwidth that the kernel reached, counting Q, K, V and the output once each."""
        workload, ours = self.point.workload, self.point.median(OURS)
        elements = workload.batch * workload.heads * self.point.seq_len * workload.head_size
        return 4 * elements * DTYPE_BYTES[workload.dtype] / ours / 1e6 if ours else None


@dataclass(frozen=True)
class Sweep:
    stamp: Stamp
    kind: str
    spec: dict[str, Any]
    """The pattern that the sweep started from."""
    points: list[Point]
    tunes_every_point: bool = False
    """Whether FlexAttention was tuned at each point. Older recordings lack this key."""

    @property
    def timed(self) -> list[Point]:
        """The points where both sparse and dense attention have a time."""
        return [point for point in self.points if point.speedup(DENSE)]

    def wins_from(self) -> float | None:
        """The smallest x from which sparse beat dense at every point where both were timed."""
        wins = list(
            itertools.takewhile(lambda point: point.beats(OURS, DENSE), reversed(self.timed))
        )
        return wins[-1].x if wins else None


@dataclass(frozen=True)
class Suite:
    stamp: Stamp
    ceilings: Ceilings
    forward: list[Point]
    forward_and_backward: list[Point]
    scaling: list[Point]
    changed_pattern_ms: dict[str, float]
    """For each case, the time from a changed spec to a forward result: the slowest of several."""
    small_blocks: list[Point] = field(default_factory=list)
    """Small blocks with grouped heads, forward and with backward. They are in no mean."""
    equal_pairs: list[Point] = field(default_factory=list)
    """Cases whose pairs are described in blocks of each size. They have no peer."""

    @property
    def beside_peers(self) -> list[Point]:
        return self.forward + self.forward_and_backward + self.small_blocks

    @property
    def points(self) -> list[Point]:
        return self.beside_peers + self.equal_pairs + self.scaling


def _geometric_mean(gains: list[float | None]) -> float | None:
    """None unless every case has a gain, because leaving out a case could hide a loss."""
    known = [gain for gain in gains if gain]
    return math.prod(known) ** (1 / len(known)) if known and len(known) == len(gains) else None


def gain_over_flex(points: list[Point]) -> float | None:
    return _geometric_mean([point.speedup(FLEX) for point in points])


def gain_over_faster_peer(points: list[Point]) -> float | None:
    return _geometric_mean([point.gain_over_faster_peer for point in points])


def best_gain_over_faster_peer(points: list[Point]) -> float | None:
    return _geometric_mean([point.best_gain_over_faster_peer for point in points])


@dataclass(frozen=True)
class Loop:
    """One step of a decoding or training loop, and its sizes."""

    kind: str
    workload: Workload
    tokens: int
    block_size: int
    count: int
    """The key blocks that each query attends, or the number of packed documents."""


@dataclass
class LoopPoint(Timed):
    """Every timing in it is for one step, and passed a check against the reference."""

    loop: Loop
    host_time: bool
    """Whether the medians are the time until the call returns, instead of device time."""
    bytes_read: int | None
    """In decoding, the size of the keys and values that one step is allowed to attend."""
    timings: dict[str, Timing] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Loops:
    stamp: Stamp
    ceilings: Ceilings
    points: list[LoopPoint]

    def bandwidth_share(self, point: LoopPoint) -> float | None:
        """The bytes that bsviz reads per second, as a share of the card's measured bandwidth."""
        if not (point.bytes_read and (ours := point.median(OURS))):
            return None
        return point.bytes_read / ours / 1e6 / self.ceilings.gigabytes_a_second


@dataclass
class Recording:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    suite: Suite | None = None
    breakdown: Breakdown | None = None
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    loops: Loops | None = None

    def experiment(self, name: str) -> Breakdown | Sweep:
        found = self.breakdown if name == "breakdown" else self.sweeps[name]
        assert found
        return found

    def is_older_than_suite(self, experiment: Breakdown | Sweep) -> bool:
        """If so, the kernel may have changed since the experiment was recorded."""
        return self.suite is not None and experiment.stamp.date < self.suite.stamp.date
