"""The controls for the whole pattern: preset, size, causality, name, documents and its file."""

from typing import Any

import streamlit as st

from bsviz.formats import deepspeed
from bsviz.formats.exports import file_stem
from bsviz.pattern import PRESETS, Pattern, editing, preset
from bsviz.pattern.presets import preset_of
from bsviz.ui import controls, rule_editor, state, upload, widgets


def _field(name: str) -> dict[str, Any]:
    value = getattr(state.pattern(), name)
    return controls.bound(name, value, lambda new: state.pattern().replace(**{name: new}))


def _from_preset(name: str | None) -> Pattern:
    current = state.pattern()
    return preset(name, current.seq_len, current.block_size) if name else current


def _with_documents(text: str) -> Pattern:
    return state.pattern().replace(documents=rule_editor.integers(text, "Documents") or None)


def _resized(seq_len: int | None = None, block_size: int | None = None) -> Pattern:
    current = state.pattern()
    empty = Pattern(
        seq_len=current.seq_len if seq_len is None else seq_len,
        block_size=current.block_size if block_size is None else block_size,
    )
    rules = deepspeed.rules_at(current, empty)
    resized, note = editing.resize(current, empty.seq_len, empty.block_size, rules)
    if note:
        state.note(f"{note} Undo brings back what you had.")
    return resized


def _name_and_documents() -> None:
    st.text_input("Name", **_field("name"))
    st.text_input(
        "Documents",
        placeholder="1000, 3096",
        help="The lengths of packed documents, in tokens and with no thousands separators. "
        "Attention never crosses between them.",
        **controls.bound(
            "documents", rule_editor.listed(state.pattern().documents), _with_documents
        ),
    )


def show() -> None:
    pattern = state.pattern()
    history, match = state.history(), preset_of(pattern)
    st.selectbox(
        "Preset",
        format_func=lambda name: PRESETS[name].title,
        placeholder="Your own pattern",
        help=PRESETS[match].idea if match else "Choosing a preset replaces the rules.",
        **controls.bound("preset", match, _from_preset, state.replace_with, list(PRESETS)),
    )
    with st.container(horizontal=True, wrap=False):
        st.number_input(
            "Tokens",
            step=512,
            help="The sequence's length.",
            **controls.bound("seq_len", pattern.seq_len, _resized),
        )
        block_help = "Tokens along a block's side. A kernel skips whole blocks, never single pairs."
        st.number_input(
            "Block size",
            step=16,
            help=block_help,
            **controls.bound(
                "block_size", pattern.block_size, lambda size: _resized(block_size=size)
            ),
        )
    st.toggle(
        "Causal", help="No token may attend a later one, as in a decoder.", **_field("causal")
    )

    rule_editor.show(pattern)

    widgets.lazy_expander("Name and documents", "naming_open", _name_and_documents)
    with st.container(horizontal=True, wrap=False):
        # Never disabled: a stroke on the canvas does not redraw the sidebar.
        st.button("Undo", "undo", on_click=history.undo, icon=":material/undo:", width="stretch")
        st.button("Redo", "redo", on_click=history.redo, icon=":material/redo:", width="stretch")
    st.download_button(
        "Download JSON",
        lambda: history.current.to_json(),
        f"{file_stem(pattern)}.json",
        "application/json",
        on_click="ignore",
        icon=":material/download:",
        width="stretch",
    )
    widgets.lazy_expander("Upload", "uploader_open", upload.show, icon=":material/upload:")
