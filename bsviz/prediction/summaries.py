"""Predictions as sentences, for both the command line and the app."""

from bsviz import wording
from bsviz.bench import summaries
from bsviz.prediction.records import Accuracy, Prediction
from bsviz_kernels.tile_counts import SIDES

TOO_CLOSE = "Too close to call"
_EXTRAPOLATED = (
    "The sparse or the dense time is over twice the longest that the calibration measured, so the "
    "error can be larger."
)
_LACKS_VARLEN = (
    "This calibration has no times for varlen_attn, which can be several times faster than SDPA on "
    "packed documents. Run `bsviz calibrate` again to add them."
)
_WITHIN_ERROR = "The sparse and the dense time differ by less than the prediction's error."
_DEVICE_TIME = (
    "A call also takes time in Python. That time is not included, and can exceed a short "
    "kernel's time."
)


def _errors(accuracy: Accuracy) -> str:
    median, high = (wording.percent(each) for each in (accuracy.median, accuracy.percentile_90))
    return f"{median} in the median and {high} at the 90th percentile"


def accuracy(sparse: Accuracy, dense: Accuracy) -> str:
    return (
        f"On {sparse.cases} patterns that were not used for fitting, the prediction's error is "
        f"{_errors(sparse)}. For dense attention, on {dense.cases} sizes, it is {_errors(dense)}."
    )


def packed_accuracy(packed: Accuracy) -> str:
    return f"For varlen_attn, on {packed.cases} packings of documents, it is {_errors(packed)}."


def setting(found: Prediction) -> str:
    return f"{found.card}. {summaries.workload(found.workload)}."


def caveats(found: Prediction) -> str:
    return f"{_DEVICE_TIME} {accuracy(found.accuracy, found.dense_accuracy)}"


def tile_note(found: Prediction, block_size: int, block_pairs: int) -> str:
    """Explains tiles that differ from the blocks. `block_pairs` are the pairs in active blocks."""
    height, width = found.execution.tile
    if not block_pairs or height == width == block_size:
        return ""
    reason = (
        f"No tile is smaller than {SIDES[0]}×{SIDES[0]}."
        if block_size < height == SIDES[0]
        else "Large tiles take less time for each pair, and small tiles hold fewer masked pairs."
    )
    return (
        f"Your blocks are {block_size}×{block_size}, but on this card the kernel chooses tiles of "
        f"{height}×{width}. For one head they hold {wording.compact(found.execution.executed_pairs)} "
        f"pairs, and the active blocks hold {wording.compact(block_pairs)}. {reason}"
    )


def warnings(found: Prediction) -> dict[str, str]:
    """The reasons to doubt this speedup: a sentence for each short title."""
    reasons = {
        "Empty pattern": (
            "It allows no pair, so the kernel only writes zeros.",
            not found.allowed_pairs,
        ),
        TOO_CLOSE: (_WITHIN_ERROR, found.is_too_close),
        summaries.ABOVE_IDEAL: (summaries.WHY_ABOVE_IDEAL, found.is_above_ideal),
        "Extrapolated": (_EXTRAPOLATED, found.extrapolated),
        "May be too high": (_LACKS_VARLEN, found.lacks_varlen),
    }
    return {title: sentence for title, (sentence, applies) in reasons.items() if applies}
