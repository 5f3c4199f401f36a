"""The simple kernel's steps, one by one."""

from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from bsviz import wording
from bsviz.bench import summaries
from bsviz.jobs.manager import Queue
from bsviz.pattern import Pattern
from bsviz.replay import walk
from bsviz.ui.components import walk as player
from bsviz.ui.state import derived, page_jobs, settings

_TOY, _FULL = "Toy", "Full size"


def _chosen_walk(pattern: Pattern, toolbar: DeltaGenerator) -> tuple[walk.Walk, str]:
    """Returns the walk, and a sentence that says which pattern it is of."""
    if not walk.can_capture():
        toolbar.markdown("**A recording, not your pattern.** Triton runs only on Linux.")
        return walk.recorded(), "The pattern is that of the lesson on the online softmax."
    with toolbar:
        is_long = pattern.seq_len > walk.TOY_TOKENS
        if is_long and settings.view("Size", "walk_size", [_TOY, _FULL]) == _FULL:
            st.markdown("Row", width="content")
            side = walk.side_for(pattern)
            last = (pattern.seq_len - 1) // side
            options: dict[str, Any] = {"width": 122, "label_visibility": "collapsed"}
            row = settings.number("Row of tiles", "walk_row", last, 0, last, **options)
            shown, query = pattern, row * side
        else:
            shown = derived.small(pattern, walk.TOY_TOKENS, walk.TOY_TOKENS // walk.TOY_SIDE)
            query = shown.seq_len - 1
    about = f"This is your pattern at its own size: {summaries.pattern_size(pattern)}."
    if shown is not pattern:
        densities = [wording.percent(derived.work(each).density) for each in (shown, pattern)]
        about = (
            f"Your pattern is **scaled down** to {shown.seq_len} tokens, so this only approximates "
            f"it: it allows {densities[0]} of the dense pairs, and yours allows {densities[1]}."
        )
    return page_jobs.result(walk.walk, shown, query, queue=Queue.LARGE), about


def show(pattern: Pattern, toolbar: DeltaGenerator) -> None:
    found, about = _chosen_walk(pattern, toolbar)
    player.show(found, "walk")
    corner = (
        f" The tables of numbers show the first {walk.TOY_SIDE} rows and columns. In the pictures, "
        "blue is a positive score, red a negative one, and grey a masked pair."
        if found.side > walk.TOY_SIDE
        else " ↑ and ↓, or a click on the pattern, choose another query block."
    )
    st.caption(
        f"{about} The numbers were captured from this source as it ran in Triton's interpreter, on "
        f"random inputs, with tiles of {found.side}×{found.side} and a head size of "
        f"{found.head_size}. After a click on the player, Space plays, and ← and → step.{corner}"
    )
    st.markdown(
        "To time this kernel beside the tuned one, choose **Run** and then the **Simple** kernel. "
        "To write a kernel yourself, run `bsviz lab start my-lab` on your own machine."
    )
