"""What a step's facts and figures are computed from: its pattern, its model and the recordings."""

import json
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from bsviz.analysis.cost.kv_cache import KeptKeys, kept_keys
from bsviz.analysis.cost.model_cost import ModelCost, model_cost
from bsviz.analysis.reach.hop_map import HopMap, hop_map
from bsviz.analysis.work.counts import Work, work
from bsviz.bench import summaries
from bsviz.bench.records import Verification, usual_workload
from bsviz.bench.suite import recording
from bsviz.bench.suite.records import Breakdown, Point, Sweep
from bsviz.errors import PatternError
from bsviz.pattern import Pattern, Stack
from bsviz.pattern.model import Model
from bsviz.prediction import cards
from bsviz.progress import Report, silent
from bsviz.quality import mistakes
from bsviz.quality.faulty import Fault
from bsviz.quality.records import RETRIEVAL, Training
from bsviz.replay.timeline import Timeline, timeline
from bsviz.replay.walk import TOY_TOKENS, Rescaling, Walk, first_rescaling, walk

SINKS_PATH = Path(__file__).with_name("sinks.json")
BLOCK_CHOICE_PATH = Path(__file__).with_name("block_choice.json")
ELEMENT_BYTES = 2
_MAX_ROW_TOKENS = 32


@cache
def _read_recording(path: Path) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(path.read_text("utf-8"))
    return found


@dataclass
class Subject:
    """The pattern that facts are about. Each result is computed on first use, and then cached."""

    pattern: Pattern
    query: int = -1
    faults: tuple[Fault, ...] = ()
    task: str = RETRIEVAL
    report: Report = silent
    sources: list[str] = field(default_factory=list)
    """Where the measured values came from. The page shows these lines under the step."""
    model: Stack | None = None

    @cached_property
    def work(self) -> Work:
        return work(self.pattern)

    @cached_property
    def hops(self) -> HopMap:
        found = hop_map(self.pattern, self.report)
        if not found.reach.hops_exact:
            raise PatternError(
                "Hops are not exact for this pattern; use fewer tokens or whole blocks."
            )
        return found

    @cached_property
    def kept(self) -> KeptKeys:
        return kept_keys(self.pattern)

    @cached_property
    def lab(self) -> mistakes.Lab:
        if max(self.pattern.seq_len, self.pattern.block_size) > _MAX_ROW_TOKENS:
            raise PatternError(
                f"One row is shown only for a seq_len and block_size up to {_MAX_ROW_TOKENS}."
            )
        return mistakes.run_lab(self.pattern, self.query % self.pattern.seq_len, self.faults)

    @cached_property
    def verification(self) -> Verification:
        from bsviz.bench.verify import verify

        found = verify(self.pattern, usual_workload(has_gpu=False), self.report)
        self.sources.append(f"Run on this server, in float32. {summaries.where_it_ran(found)}.")
        return found

    @cached_property
    def training(self) -> Training:
        from bsviz.quality.training import train

        found = train(self.pattern, self.task, report=self.report)
        self.sources.append(f"Trained on this server: {found.device}.")
        return found

    @cached_property
    def walk(self) -> Walk:
        found = walk(self.pattern, self.query % self.pattern.seq_len, self.report)
        origin = "A recording of" if found.is_recorded else "Captured on this server from"
        self.sources.append(f"{origin} the simple kernel in Triton's interpreter.")
        return found

    @cached_property
    def rescaling(self) -> Rescaling:
        if self.pattern.seq_len > TOY_TOKENS:
            raise PatternError(f"A rescaling is shown only for a seq_len up to {TOY_TOKENS}.")
        return first_rescaling(self.walk, self.query % self.pattern.seq_len)

    @cached_property
    def timeline(self) -> Timeline:
        found = timeline(self.pattern, on_h200=False, heads=1, head_size=64, report=self.report)
        self.sources.append(
            f"Simulated from the kernel's schedule for one head, on {found.multiprocessors} "
            "multiprocessors. A tile takes one step, and a task one more to start and finish."
        )
        return found

    @cached_property
    def real_model(self) -> tuple[Stack, Model]:
        """The model's patterns and its sizes. The first use adds its label to `sources`."""
        assert self.model
        assert self.model.model
        self.sources.append(
            f"Counted for {self.model.model.name} on one sequence of {self.model.seq_len:,} tokens, "
            f"with {ELEMENT_BYTES} bytes per number."
        )
        return self.model, self.model.model

    @cached_property
    def cost(self) -> ModelCost:
        stack, model = self.real_model
        return model_cost(stack, model.layers, ELEMENT_BYTES, self.report)

    def recorded(self, name: str) -> Any:
        """The shipped recording of that experiment. Adds its label to `sources`."""
        found = recording.shipped().experiment(name)
        point = found.point if isinstance(found, Breakdown) else found.points[0]
        workload = summaries.workload(point.workload)
        self.sources.append(f"A recording at {point.seq_len:,} tokens: {found.stamp}. {workload}.")
        return found

    def sparsest(self, series: str) -> Point:
        """The point with the lowest density in one series of the recorded scatter sweep."""
        sweep: Sweep = self.recorded("scatter")
        return next(point for point in sweep.points if point.series == series)

    @property
    def sinks(self) -> dict[str, float]:
        """The recorded perplexities, in the order: dense, window, window and sink."""
        found = _read_recording(SINKS_PATH)
        self.sources.append(f"A recording: {found['label']}.")
        return dict(found["perplexities"])

    @property
    def block_choice(self) -> dict[str, float]:
        """The recorded mass kept by each way of choosing keys."""
        found = _read_recording(BLOCK_CHOICE_PATH)
        self.sources.append(f"A recording: {found['label']}.")
        return dict(found["mass_kept"])

    @property
    def operations_per_byte(self) -> float:
        """The recorded card's arithmetic ceiling, divided by its memory ceiling."""
        # The Kernel page's roofline shows the same ceilings.
        found = cards.load("h200").measurements
        self.sources.append(f"A recording of the GPU's peak speeds: {found.stamp}.")
        return found.ceilings.ridge
