"""Takes a pattern from an uploaded file."""

import streamlit as st

from bsviz import formats
from bsviz.formats.reading import Reading, Request
from bsviz.pattern import Pattern
from bsviz.pattern.limits import MAX_STACK_PATTERNS
from bsviz.ui import state


def _key() -> str:
    return f"upload_{st.session_state.get('uploads', 0)}"


def read(
    data: bytes, name: str, seq_len: int, usual_heads: int, unit: str | None = None
) -> Reading:
    """A visitor's file, with its notes shown. The sizes are for a format that holds none."""
    sizes = {"seq_len": seq_len, "block_size": state.pattern().block_size}
    request = Request(defaults=sizes, unit=unit, usual_heads=usual_heads, from_visitor=True)
    reading = formats.read(data, name, request)
    for note in reading.notes:
        state.note(note)
    return reading


def _chosen_pattern(data: bytes, name: str) -> Pattern:
    layer, head = st.session_state.upload_layer, st.session_state.upload_head
    reading = read(data, name, state.pattern().seq_len, head + 2, st.session_state.upload_unit)
    chosen = reading.pattern(layer, head)
    if not reading.is_single:
        state.note(
            f"The file holds several patterns. This is layer {layer}, head {head}; the Stack page "
            "has them all."
        )
        state.change_stack(lambda: reading.stack)
    return chosen


def _uploaded() -> None:
    if file := st.session_state[_key()]:
        state.replace_with(lambda: _chosen_pattern(file.getvalue(), file.name))
        # A new key empties the widget, so that the same file can be chosen again.
        st.session_state.uploads = st.session_state.get("uploads", 0) + 1


def show() -> None:
    st.file_uploader(
        "A JSON spec, a DeepSpeed config, or a mask as .npy, .csv or .txt",
        help="A DeepSpeed config takes its length from above, and a mask its block size.",
        key=_key(),
        on_change=_uploaded,
    )
    units = ["blocks", "tokens"]
    st.radio(
        "A mask's entries are", units, key="upload_unit", horizontal=True, persist_state="session"
    )
    with st.container(horizontal=True, wrap=False):
        for name in ("layer", "head"):
            st.number_input(
                name.title(),
                0,
                MAX_STACK_PATTERNS - 2,
                key=f"upload_{name}",
                help="Which pattern to take from a file that holds several.",
                persist_state="session",
            )
