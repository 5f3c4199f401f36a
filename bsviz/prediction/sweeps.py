"""Predicts the points of a sweep, for the same patterns that a measured sweep times."""

import csv
import io
from typing import NamedTuple

from bsviz.bench.records import Workload
from bsviz.bench.suite.cases import SWEEPS
from bsviz.pattern import Pattern
from bsviz.prediction.predict import predict
from bsviz.prediction.records import NoPrediction, Prediction
from bsviz.progress import Report, silent


class PredictedPoint(NamedTuple):
    series: str
    x: float
    found: Prediction | NoPrediction


def predict_sweep(
    pattern: Pattern, kind: str, workload: Workload, card: str, report: Report = silent
) -> list[PredictedPoint]:
    report(0, "Building the patterns")
    cases, points = SWEEPS[kind].cases(pattern, workload), []
    for done, case in enumerate(cases):
        report(done / len(cases), f"Predicting case {done + 1} of {len(cases)}")
        if isinstance(case.pattern, str):
            points.append(PredictedPoint(case.series, case.x, NoPrediction(case.pattern)))
        else:
            points.append(
                PredictedPoint(case.series, case.x, predict(case.pattern, workload, card))
            )
    return points


def as_csv(points: list[PredictedPoint]) -> str:
    """One row for each point that has a prediction. There must be at least one."""
    rows = [
        {"series": series, "x": x, "card": found.card, **vars(found.workload)}
        | {"predicted_ms": found.predicted_ms, "predicted_dense_ms": found.dense_ms}
        | {f"{term}_ms": ms for term, ms in found.terms_ms.items()}
        | {"extrapolated": found.extrapolated}
        for series, x, found in points
        if isinstance(found, Prediction)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
