"""The visitor's pattern. It is the one source of truth: widgets only show it and ask to change it."""

import re
from collections.abc import Callable
from typing import Any

import streamlit as st

from bsviz.errors import PatternError
from bsviz.pattern import Pattern, preset
from bsviz.ui import results

FIRST_PRESET = "window-stripes-globals"


def pattern() -> Pattern:
    if "pattern" not in st.session_state:
        st.session_state.pattern = preset(FIRST_PRESET)
    current: Pattern = st.session_state.pattern
    return current


def change(make: Callable[[], Pattern]) -> None:
    """Adopts the pattern that `make` gives. If it is refused, the old one stays and a message shows."""
    try:
        changed = make()
        # A pattern that is too large to lay out must be refused before it is adopted.
        results.work(changed)
        results.owners(changed)
    except PatternError as error:
        st.session_state.problem = str(error)
    else:
        st.session_state.pattern = changed


def take_problem() -> str | None:
    problem: str | None = st.session_state.pop("problem", None)
    return problem


def bound(key: str, value: Any, edit: Callable[[Any], Pattern]) -> dict[str, Any]:
    """Arguments for a widget that shows `value`, and whose new value `edit` makes a pattern of."""
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value

    def edited() -> Pattern:
        try:
            return edit(st.session_state[key])
        except PatternError as error:
            message = str(error).replace("seq_len", "Tokens").replace("block_size", "block size")
            raise PatternError(re.sub(r"rules\[(\d+)]\.", r"Rule #\1: ", message)) from None

    return {"key": key, "on_change": lambda: change(edited)}
