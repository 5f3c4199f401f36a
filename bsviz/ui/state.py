"""The visitor's pattern and stack. Widgets only show them, and ask to change them."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import streamlit as st

from bsviz.errors import PatternError
from bsviz.pattern import Pattern, Stack, preset, preset_stack
from bsviz.ui import results

FIRST_PRESET = preset("window-stripes-globals")
FIRST_STACK = preset_stack("shifted-windows-stack")
_UNDO_STEPS = 100

Value = TypeVar("Value", Pattern, Stack)


class History(Generic[Value]):
    def __init__(self, first: Value) -> None:
        self.current: Value = first
        self.past: deque[Value] = deque(maxlen=_UNDO_STEPS)
        self.future: deque[Value] = deque()

    def adopt(self, changed: Value) -> None:
        if changed != self.current:
            self.past.append(self.current)
            self.future.clear()
            self.current = changed

    def _step(self, source: deque[Value], target: deque[Value]) -> None:
        if source:
            target.append(self.current)
            self.current = source.pop()

    def undo(self) -> None:
        self._step(self.past, self.future)

    def redo(self) -> None:
        self._step(self.future, self.past)


def history() -> History[Pattern]:
    found: History[Pattern] = st.session_state.setdefault("history", History(FIRST_PRESET))
    return found


def stack_history() -> History[Stack]:
    found: History[Stack] = st.session_state.setdefault("stack_history", History(FIRST_STACK))
    return found


def stack() -> Stack:
    return stack_history().current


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
        _refuse(error, "pattern")
    else:
        history().adopt(changed)


def change_stack(make: Callable[[], Stack]) -> None:
    try:
        stack_history().adopt(make())
    except PatternError as error:
        _refuse(error, "stack")


def _refuse(error: PatternError, what: str) -> None:
    st.session_state.problem = f"{error} The {what} is unchanged."
    st.session_state.pop("notes", None)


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
