"""The controls for the whole pattern: preset, size, causality, name, documents and its file."""

import re
from typing import Any

import streamlit as st

from bsviz import formats
from bsviz.errors import PatternError
from bsviz.pattern import PRESETS, Pattern, preset
from bsviz.ui import rule_editor, state


def _field(name: str) -> dict[str, Any]:
    value = getattr(state.pattern(), name)
    return state.bound(name, value, lambda new: state.pattern().replace(**{name: new}))


def _matching_preset(pattern: Pattern) -> str | None:
    if pattern.add_blocks or pattern.remove_blocks:
        return None
    return next((name for name, found in PRESETS.items() if found.rules == pattern.rules), None)


def _from_preset(name: str | None) -> Pattern:
    current = state.pattern()
    return preset(name, current.seq_len, current.block_size) if name else current


def _with_documents(text: str) -> Pattern:
    return state.pattern().replace(documents=rule_editor.integers(text, "Documents") or None)


def _with_length(seq_len: int) -> Pattern:
    if state.pattern().documents:
        raise PatternError(
            "The documents fix the length; clear them first, under Name and documents."
        )
    return state.pattern().replace(seq_len=seq_len)


def _upload() -> None:
    if file := st.session_state[f"upload_{st.session_state.get('uploads', 0)}"]:
        state.change(lambda: formats.read(file.getvalue(), file.name))
        # A new key empties the widget, so that the same file can be chosen again.
        st.session_state.uploads = st.session_state.get("uploads", 0) + 1


def file_stem(pattern: Pattern) -> str:
    return re.sub(r"\W+", "-", pattern.name.lower()).strip("-")[:60] or "pattern"


def show() -> None:
    pattern = state.pattern()
    match = _matching_preset(pattern)
    st.selectbox(
        "Preset",
        list(PRESETS),
        index=None,
        format_func=lambda name: PRESETS[name].title,
        placeholder="Your own pattern",
        help=PRESETS[match].idea if match else "Choosing a preset replaces the rules.",
        **state.bound("preset", match, _from_preset),
    )
    with st.container(horizontal=True, wrap=False):
        st.number_input(
            "Tokens",
            step=512,
            help="The sequence's length.",
            **state.bound("seq_len", pattern.seq_len, _with_length),
        )
        block_help = "Tokens along a block's side. A kernel skips whole blocks, never single pairs."
        st.number_input("Block size", step=16, help=block_help, **_field("block_size"))
    st.toggle(
        "Causal", help="No token may attend a later one, as in a decoder.", **_field("causal")
    )

    rule_editor.show(pattern)

    with st.expander("Name and documents"):
        st.text_input("Name", **_field("name"))
        st.text_input(
            "Documents",
            placeholder="1000, 3096",
            help="The lengths of packed documents, in tokens and with no thousands separators. "
            "Attention never crosses between them.",
            **state.bound("documents", rule_editor.listed(pattern.documents), _with_documents),
        )
    st.download_button(
        "Download JSON",
        pattern.to_json,
        f"{file_stem(pattern)}.json",
        "application/json",
        on_click="ignore",
        icon=":material/download:",
        width="stretch",
    )
    with st.expander("Upload", icon=":material/upload:"):
        key = f"upload_{st.session_state.get('uploads', 0)}"
        st.file_uploader("A pattern as JSON", key=key, on_change=_upload)
