"""Predictions as sentences, for both the command line and the app."""

from bsviz import wording
from bsviz.bench import summaries
from bsviz.prediction.records import Accuracy, Prediction

EXTRAPOLATED = (
    "The calibration has no case of even half this much work, so the error can be larger."
)


def _errors(accuracy: Accuracy) -> str:
    median, high = (wording.percent(each) for each in (accuracy.median, accuracy.percentile_90))
    return f"{median} in the median and {high} at the 90th percentile"


def accuracy(sparse: Accuracy, dense: Accuracy) -> str:
    return (
        f"On {sparse.cases} patterns that were not used for fitting, the model's error is "
        f"{_errors(sparse)}. For dense attention, on {dense.cases} sizes, it is {_errors(dense)}."
    )


def setting(found: Prediction) -> str:
    return f"{found.card}. {summaries.workload(found.workload)}."


def caveats(found: Prediction) -> str:
    warning = f" {EXTRAPOLATED}" if found.extrapolated else ""
    return accuracy(found.accuracy, found.dense_accuracy) + warning
