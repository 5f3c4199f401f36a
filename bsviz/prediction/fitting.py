"""Fits the model's constants to a card's measurements, and measures its error on the held-out ones."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.optimize import least_squares

from bsviz.bench.calibration.records import Kernel, Measurements, Sample
from bsviz.prediction import dense, model, packed
from bsviz.prediction.demand import Demand, demand
from bsviz.prediction.dense import DenseConstants
from bsviz.prediction.model import Constants
from bsviz.prediction.packed import PackedConstants
from bsviz.prediction.records import Accuracy, Calibration

Fitted = TypeVar("Fitted", Constants, DenseConstants, PackedConstants)
Predictor = Callable[[Fitted], float]
"""Gives one sample's time in microseconds."""

# An error above this counts linearly and not by its square, so a few odd cases cannot pull the fit.
_USUAL_ERROR = 0.05
# A constant that the cases hardly determine stays near its first guess.
_PULL_TO_GUESS = 0.03


def _fit(
    guess: Fitted, cases: list[tuple[Sample, Predictor[Fitted]]]
) -> tuple[Fitted, list[float]]:
    """Returns the constants, and their relative errors on the held-out cases."""
    fitting = [(sample, predictor) for sample, predictor in cases if not sample.case.held_out]

    def constants(logarithms: np.ndarray) -> Fitted:
        return type(guess)(*(np.exp(logarithms) * astuple(guess)).tolist())

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        tried = constants(logarithms)
        ratios = [predictor(tried) / 1000 / sample.ms for sample, predictor in fitting]
        return np.concatenate([np.log(ratios), _PULL_TO_GUESS * logarithms])

    start = np.zeros(len(astuple(guess)))
    best = constants(least_squares(residuals, start, loss="soft_l1", f_scale=_USUAL_ERROR).x)
    held_out = [(sample, predictor) for sample, predictor in cases if sample.case.held_out]
    return best, [abs(predictor(best) / 1000 / sample.ms - 1) for sample, predictor in held_out]


def _peak_tile_us(pairs: int, head_size: int, card: Measurements) -> float:
    """A tile's time on one multiprocessor, at the speed of a large matrix product."""
    return 4 * pairs * head_size * card.card.multiprocessors / card.ceilings.tflops / 1e6


def _fit_kernel(kernel: Kernel, card: Measurements) -> tuple[Constants, list[float]]:
    def total_us(asked: Demand, constants: Constants) -> float:
        return sum(model.terms_us(asked, constants, card).values())

    config = kernel.config
    cases: list[tuple[Sample, Predictor[Constants]]] = []
    for sample in card.sparse:
        case = sample.case
        if sample.shape == kernel.shape:
            asked = demand(case.pattern, case.workload, card.card, config)
            cases.append((sample, partial(total_us, asked)))
    tile_us = 2 * _peak_tile_us(config.tile_m * config.tile_n, kernel.head_size, card)
    guess = Constants(
        launch_us=3,
        tile_us=tile_us,
        mask_us=tile_us / 5,
        task_us=tile_us,
        workers_to_fill=max(1, 0.6 * config.programs_per_sm),
        merge_launch_us=2,
        merge_gigabytes_a_second=card.ceilings.gigabytes_a_second / 4,
    )
    return _fit(guess, cases)


def _fit_baseline(
    samples: list[Sample],
    time_us: Callable[..., float],
    guess: Callable[[float], Fitted],
    card: Measurements,
) -> tuple[dict[int, Fitted], list[float]]:
    """Fits constants for each head size. `guess` takes a tile's time at the card's peak speed."""
    constants, errors = {}, []
    for size in sorted({sample.case.head_size for sample in samples}):
        cases: list[tuple[Sample, Predictor[Fitted]]] = [
            (sample, partial(time_us, sample.case.pattern, sample.case.workload, card=card))
            for sample in samples
            if sample.case.head_size == size
        ]
        peak_us = _peak_tile_us(dense.TILE_SIDE**2, size, card)
        constants[size], held_out = _fit(guess(peak_us), cases)
        errors += held_out
    return constants, errors


def _dense_guess(peak_us: float) -> DenseConstants:
    return DenseConstants(4, 1.4 * peak_us, 1.4 * peak_us, causal_tail=0.5, half_row=0.6)


def _packed_guess(peak_us: float) -> PackedConstants:
    return PackedConstants(4, 2.5 * peak_us, 2.5 * peak_us, idle_us=0.3, tail=0.5)


def accuracy(errors: list[float]) -> Accuracy:
    return Accuracy(len(errors), *np.percentile(errors, [50, 90, 100]).tolist())


def fit(card: Measurements) -> Calibration:
    sparse = [_fit_kernel(kernel, card) for kernel in card.kernels]
    sdpa, sdpa_errors = _fit_baseline(card.dense, dense.time_us, _dense_guess, card)
    varlen, varlen_errors = _fit_baseline(card.packed, packed.time_us, _packed_guess, card)
    return Calibration(
        [constants for constants, _ in sparse],
        sdpa,
        accuracy([error for _, errors in sparse for error in errors]),
        accuracy(sdpa_errors),
        card,
        varlen,
        accuracy(varlen_errors) if varlen_errors else None,
    )
