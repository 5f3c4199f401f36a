"""Predicts one pattern's forward pass, or says why it cannot."""

import math
from typing import NamedTuple

from bsviz import wording
from bsviz.analysis.work.counts import work
from bsviz.bench import traffic
from bsviz.bench.calibration.cases import DTYPES
from bsviz.bench.calibration.records import Measurements, Sample, forward_side
from bsviz.bench.records import Workload
from bsviz.compute.execution import Execution
from bsviz.pattern import Pattern
from bsviz.prediction import cards, dense, model, packed
from bsviz.prediction.demand import demand
from bsviz.prediction.records import Accuracy, Calibration, NoPrediction, Prediction
from bsviz.progress import Report, silent
from bsviz_kernels.tuning import tile_side

_MOST_TILES = 2**24
# Blocks of 128 or more can run in tiles as small as this.
_LARGE_BLOCK_TILE_SIDE = 64
_EXTRAPOLATION_FACTOR = 2


def most_tiles(pattern: Pattern, active_blocks: int) -> int:
    """An upper bound on one head's tiles of the usual side, and so on the work of scheduling them.

    The kernel takes a smaller side only if most of its tiles are empty, which limits that work too.
    """
    side = min(tile_side(pattern.block_size), _LARGE_BLOCK_TILE_SIDE)
    spanned = math.ceil(pattern.block_size / side) + (pattern.block_size % side > 0)
    return active_blocks * spanned**2


def _listed(values: set[int]) -> str:
    return wording.listed(sorted(values))


def refusal(pattern: Pattern, workload: Workload, card: str) -> NoPrediction | None:
    """Why these shapes are outside the calibration, if they are. It does not lay out the pattern."""
    calibration = cards.load(card)
    kernels = calibration.measurements.kernels
    if workload.backward:
        return NoPrediction("Only the forward pass is calibrated.")
    if workload.backend not in ("auto", "triton"):
        return NoPrediction(
            f"Only the GPU kernel is calibrated, not the {workload.backend} back end."
        )
    if workload.dtype not in DTYPES:
        return NoPrediction(f"Only {' and '.join(DTYPES)} are calibrated, not {workload.dtype}.")
    if workload.head_size not in (sizes := {each.head_size for each in kernels}):
        return NoPrediction(
            f"Only head sizes {_listed(sizes)} are calibrated, not {workload.head_size}."
        )
    needed = traffic.tensor_bytes(pattern.seq_len, workload)
    if needed > (memory := calibration.measurements.memory_bytes):
        return NoPrediction(
            f"Q, K, V and the output take {wording.byte_size(needed)}, and the card has "
            f"{wording.byte_size(memory)} of memory. Use a smaller batch, or fewer heads or tokens."
        )
    return None


def _kernel_index(side: int, workload: Workload, measured: Measurements) -> int | NoPrediction:
    if side not in (sides := {each.tile_side for each in measured.kernels}):
        return NoPrediction(
            f"This pattern runs in tiles of {side}, and only tiles of {_listed(sides)} are calibrated."
        )
    for at, kernel in enumerate(measured.kernels):
        if kernel.runs(side, workload, measured.card):
            return at
    cause = "With these shared key heads" if workload.group > 1 else "In this version of bsviz"
    return NoPrediction(f"{cause}, the kernel for tiles of {side} is not the calibrated one.")


def _is_beyond(ms: float, samples: list[Sample]) -> bool:
    return ms > _EXTRAPOLATION_FACTOR * max(sample.ms for sample in samples)


class _Baseline(NamedTuple):
    ms: float
    accuracy: Accuracy
    samples: list[Sample]


def _baselines(pattern: Pattern, workload: Workload, calibration: Calibration) -> list[_Baseline]:
    """SDPA, and then `varlen_attn` if the pattern has documents and it is calibrated."""
    size, measured = workload.head_size, calibration.measurements
    us = dense.time_us(pattern, workload, calibration.dense_constants[size], measured)
    found = [_Baseline(us / 1000, calibration.dense_accuracy, measured.dense)]
    constants, accuracy = calibration.packed_constants.get(size), calibration.packed_accuracy
    if len(pattern.document_lengths) > 1 and constants and accuracy and measured.packed:
        us = packed.time_us(pattern, workload, constants, measured)
        found.append(_Baseline(us / 1000, accuracy, measured.packed))
    return found


def predict(
    pattern: Pattern, workload: Workload, card: str, report: Report = silent
) -> Prediction | NoPrediction:
    if refused := refusal(pattern, workload, card):
        return refused
    report(0, "Building the kernel's schedule")
    calibration, counts = cards.load(card), work(pattern)
    if most_tiles(pattern, counts.active_blocks) > _MOST_TILES:
        return NoPrediction(
            f"The model takes up to about {_MOST_TILES:,} tiles per head, and this pattern has more."
        )
    measured = calibration.measurements
    at = _kernel_index(forward_side(pattern, workload, measured.card), workload, measured)
    if isinstance(at, NoPrediction):
        return at
    config = measured.kernels[at].config
    asked = demand(pattern, workload, measured.card, config)
    terms = model.terms_us(asked, calibration.constants[at], measured)
    baselines = _baselines(pattern, workload, calibration)
    fastest = min(baselines, key=lambda each: each.ms)
    family = "hopper" if config.hopper else "portable"
    return Prediction(
        measured.stamp.device,
        workload,
        Execution("triton", (config.tile_m, config.tile_n), asked.executed_pairs, family),
        counts.dense_pairs,
        counts.allowed_pairs,
        {name: us / 1000 for name, us in terms.items()},
        fastest.ms,
        calibration.accuracy,
        fastest.accuracy,
        _is_beyond(sum(terms.values()) / 1000, measured.sparse)
        or _is_beyond(fastest.ms, fastest.samples),
        lacks_varlen=len(pattern.document_lengths) > 1 and len(baselines) == 1,
    )
