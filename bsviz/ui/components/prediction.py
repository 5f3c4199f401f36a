"""The predicted GPU time, for every page that shows it. The pages share its settings."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import streamlit as st

from bsviz import wording
from bsviz.bench.calibration.cases import HEAD_SIZES
from bsviz.bench.records import Machine, Workload
from bsviz.charts import prediction as charts
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.prediction import cards, summaries
from bsviz.prediction.predict import most_tiles, predict, refusal
from bsviz.prediction.records import NoPrediction, Prediction
from bsviz.ui import widgets
from bsviz.ui.state import derived, page_jobs, settings
from bsviz_kernels.tuning import tile_side

# The web server schedules this many tiles, and this many rows of tiles, in a few milliseconds.
_MOST_TILES_IN_SERVER, _MOST_ROWS_IN_SERVER = 2**16, 2**14
# Tiles that cross the edges of blocks need new masks, which take this many times as long.
_UNALIGNED_COST = 32
# A figure that follows every edit must not keep a worker busy for long either.
_MOST_LIVE_TILES = 2**21
_LIMITS = {"batch": 1024, "heads": 256}

Key = TypeVar("Key")


class Measured(NamedTuple):
    device: str
    ms: float


def _devices() -> dict[str, str]:
    """The name of each card's device. A file that cannot be read is reported and left out."""
    names = {}
    for card in cards.offered():
        try:
            names[card] = cards.load(card).measurements.stamp.device
        except PatternError as error:
            st.caption(widgets.plain(f"{cards.OWN_CARD_VARIABLE} is not used. {error}"))
    return names


def chosen_card() -> str:
    return settings.chosen("predicted_card", list(_devices()))


def _chosen_workload() -> Workload:
    batch, heads = (
        min(max(settings.get(f"predicted_{name}", getattr(Workload, name)), 1), most)
        for name, most in _LIMITS.items()
    )
    return Workload(batch, heads, settings.chosen("predicted_head_size", HEAD_SIZES))


def choose(machine: Machine | None = None, own: Workload | None = None) -> tuple[str, Workload]:
    """The card and the workload to predict. On a GPU they are those of the page's own run, if that
    card is calibrated. Otherwise this draws widgets for them.
    """
    devices = _devices()
    if machine and own and not machine.backends["triton"]:
        for card, device in devices.items():
            if device == machine.device:
                return card, own
        st.caption(
            f"This machine's {widgets.plain(machine.device)} is not calibrated, so the prediction is "
            "for another card. Run `bsviz calibrate`, and name its file in the environment variable "
            f"`{cards.OWN_CARD_VARIABLE}`."
        )
        return settings.chosen("predicted_card", list(devices)), own
    # Streamlit tells options apart by their labels, and a file may be for a shipped card's device.
    labels = {
        card: device if card in cards.SHIPPED else f"{device} ({Path(card).name})"
        for card, device in devices.items()
    }
    with st.container(horizontal=True, vertical_alignment="bottom"):
        card = settings.select(
            "Predict for the card",
            "predicted_card",
            list(devices),
            format_func=labels.get,
            width=240,
        )
        for name, most in _LIMITS.items():
            label = f"{name.capitalize()} on that card"
            settings.number(label, f"predicted_{name}", getattr(Workload, name), 1, most, width=150)
        settings.select("Head size on that card", "predicted_head_size", HEAD_SIZES, width=170)
    return card, _chosen_workload()


def _most_tiles(pattern: Pattern) -> int:
    return most_tiles(pattern, derived.work(pattern).active_blocks)


def is_quick(pattern: Pattern, workload: Workload | None = None) -> bool:
    """Whether the web server computes the prediction itself."""
    side, workload = tile_side(pattern.block_size), workload or _chosen_workload()
    rows = workload.batch * workload.heads * pattern.seq_len // min(pattern.block_size, 64)
    is_small = derived.is_small(pattern) and rows <= _MOST_ROWS_IN_SERVER
    cost = 1 if pattern.block_size % side == 0 else _UNALIGNED_COST
    return is_small and cost * _most_tiles(pattern) <= _MOST_TILES_IN_SERVER


def of(
    pattern: Pattern, workload: Workload, card: str, slot: str = "predict"
) -> Prediction | NoPrediction:
    """Waits for a worker if the pattern is large. A failure does not end the page."""
    if refused := refusal(pattern, workload, card):
        return refused
    if is_quick(pattern, workload):
        return derived.of(predict, pattern, workload, card)
    ended = page_jobs.attempt(predict, pattern, workload, card, slot=slot)
    return NoPrediction(ended.error) if ended.error else ended.result


def label(found: Prediction) -> None:
    text = widgets.plain(f"{summaries.setting(found)} {summaries.caveats(found)}")
    st.caption(f"**Predicted, not measured:** {text}")


def label_several(
    found: dict[Key, Prediction], names: Callable[[list[Key]], str], omit: str = ""
) -> None:
    """One label for predictions of the same card and workload. `names` words a list of the keys,
    and `omit` is the title of a warning that the page gives itself.
    """
    concerned: dict[tuple[str, str], list[Key]] = {}
    for key, each in found.items():
        for warning in summaries.warnings(each).items():
            concerned.setdefault(warning, []).append(key)
    for (title, sentence), keys in concerned.items():
        if title != omit:
            st.caption(f"**{title}:** {names(keys)}. {sentence}")
    # The dense times can come from two models, so the label gives the larger error.
    label(max(found.values(), key=lambda each: each.dense_accuracy.median))


def show(
    pattern: Pattern, workload: Workload, card: str, measured: Measured | None
) -> Prediction | None:
    """`measured` is for the same pattern and workload. It is compared only on the same card."""
    found = of(pattern, workload, card)
    if isinstance(found, NoPrediction):
        st.markdown(f"**No prediction.** {widgets.plain(found.reason)}")
        return None
    numbers = {
        "Predicted time": wording.milliseconds(found.predicted_ms),
        "Predicted dense time": wording.milliseconds(found.dense_ms),
        "Predicted speedup": wording.ratio(found.speedup),
    }
    if measured and measured.device == found.card:
        numbers = {"Measured here": wording.milliseconds(measured.ms)} | numbers
        numbers["Prediction's error"] = f"{found.predicted_ms / measured.ms - 1:+.1%}"
    for column, (name, text) in zip(st.columns(len(numbers)), numbers.items(), strict=True):
        column.metric(name, text, border=True)
    for title, sentence in summaries.warnings(found).items():
        st.markdown(f"**{title}.** {sentence}")
    if tiles := summaries.tile_note(found, pattern.block_size, derived.work(pattern).block_pairs):
        st.markdown(tiles)
    label(found)
    return found


def show_terms(found: Prediction) -> None:
    widgets.plot(charts.terms(found), "predicted_terms")
    height, width = found.execution.tile
    st.caption(
        f"The model reads the kernel's real schedule, in tiles of {height}×{width}. Tiles, masks and "
        "tasks count as if all multiprocessors shared them evenly. *Uneven work* is the wait for the "
        "busiest one. *Waiting for memory* is the time in which data moves and no arithmetic runs."
    )


def live_metric(pattern: Pattern, workload: Workload | None = None, card: str = "") -> None:
    """The figure that follows every edit. By default it uses the settings that `choose` keeps."""
    found: Prediction | NoPrediction
    if _most_tiles(pattern) > _MOST_LIVE_TILES:
        found = NoPrediction("The pattern is too large to predict after every edit; see Kernel.")
    else:
        found = of(
            pattern, workload or _chosen_workload(), card or chosen_card(), "live_prediction"
        )
    if isinstance(found, NoPrediction):
        st.caption(f"**No predicted GPU time.** {widgets.plain(found.reason)}")
        return
    error, dense_error = (wording.percent(a.median) for a in (found.accuracy, found.dense_accuracy))
    workload, warnings = found.workload, summaries.warnings(found)
    doubts = f" ({', '.join(warnings).lower()})" if warnings else ""
    details = [summaries.setting(found), *warnings.values(), summaries.caveats(found)]
    samples = f"batch {workload.batch}, " * (workload.batch > 1)
    heads = f"{wording.counted(workload.heads, 'head')} of size {workload.head_size}"
    st.markdown(
        f":material/speed: **Predicted GPU time: {wording.milliseconds(found.predicted_ms)}**, which "
        f"is **{wording.ratio(found.speedup)}** the speed of dense attention{doubts}. "
        f":small[{widgets.plain(found.card)}, {samples}{heads}, forward; "
        f"median error {error}, dense {dense_error}]",
        help=widgets.plain(" ".join(details))
        + " The Kernel page shows the model's terms, and changes these sizes.",
    )
