"""The visitor's pattern. It is the one source of truth: widgets only show it and ask to change it."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

import streamlit as st

from bsviz.errors import PatternError
from bsviz.pattern import Pattern, preset
from bsviz.ui import results

FIRST_PRESET = "window-stripes-globals"
_UNDO_STEPS = 100


class History:
    def __init__(self, first: Pattern) -> None:
        self.current = first
        self.past: deque[Pattern] = deque(maxlen=_UNDO_STEPS)
        self.future: deque[Pattern] = deque()

    def adopt(self, changed: Pattern) -> None:
        if changed != self.current:
            self.past.append(self.current)
            self.future.clear()
            self.current = changed

    def _step(self, source: deque[Pattern], target: deque[Pattern]) -> None:
        if source:
            target.append(self.current)
            self.current = source.pop()

    def undo(self) -> None:
        self._step(self.past, self.future)

    def redo(self) -> None:
        self._step(self.future, self.past)


def history() -> History:
    if "history" not in st.session_state:
        st.session_state.history = History(preset(FIRST_PRESET))
    found: History = st.session_state.history
    return found


def pattern() -> Pattern:
    return history().current


def change(make: Callable[[], Pattern]) -> None:
    """Adopts the pattern that `make` gives. If it is refused, the old one stays and a message shows."""
    try:
        changed = make()
        # A pattern that is too large to lay out must be refused before it is adopted.
        results.work(changed)
        results.owners(changed)
    except PatternError as error:
        st.session_state.problem = str(error)
        st.session_state.pop("notes", None)
    else:
        history().adopt(changed)


def replace_with(make: Callable[[], Pattern]) -> None:
    """Like `change`, for a pattern that takes the place of the visitor's own work."""
    before = pattern()
    change(make)
    if (before.add_blocks or before.remove_blocks) and pattern() != before:
        note("Your painted pattern was replaced; Undo brings it back.")


def note(text: str) -> None:
    st.session_state.setdefault("notes", []).append(text)


def take_notes() -> list[str]:
    notes: list[str] = st.session_state.pop("notes", [])
    return notes


def take_problem() -> str | None:
    problem: str | None = st.session_state.pop("problem", None)
    return problem


def bound(
    key: str,
    value: Any,
    edit: Callable[[Any], Pattern],
    apply: Callable[[Callable[[], Pattern]], None] = change,
) -> dict[str, Any]:
    """Arguments for a widget that shows `value`, and whose new value `edit` makes a pattern of."""
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value

    def edited() -> Pattern:
        try:
            return edit(st.session_state[key])
        except PatternError as error:
            message = str(error).replace("seq_len", "Tokens").replace("block_size", "block size")
            raise PatternError(re.sub(r"rules\[(\d+)]\.", r"Rule #\1: ", message)) from None

    return {"key": key, "on_change": lambda: apply(edited)}
