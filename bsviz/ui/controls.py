"""Ties a widget to one value of the visitor's pattern or stack.

A browser sends every widget's value with each request, and may not yet have seen the last reply. So
when anything but the widget itself changes the value, a new widget takes its place, and what the old
one still sends is ignored. Otherwise it would count as an edit, and undo the change.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from bsviz.errors import PatternError
from bsviz.ui import state


@dataclass
class _Control:
    name: str
    value: Any
    replacements: int = 0

    @property
    def key(self) -> str:
        return f"{self.name}-{self.replacements}" if self.replacements else self.name


def _in_the_page_s_words(error: PatternError) -> PatternError:
    message = str(error).replace("seq_len", "Tokens").replace("block_size", "block size")
    return PatternError(re.sub(r"rules\[(\d+)]\.", r"Rule #\1: ", message))


def bound(
    name: str,
    value: Any,
    edit: Callable[[Any], Any],
    apply: Callable[[Callable[[], Any]], None] = state.change,
    options: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Arguments for a widget that shows `value`, and whose new value `edit` makes a pattern of."""
    control = st.session_state.setdefault("controls", {}).setdefault(name, _Control(name, value))
    if control.value != value:
        control.value, control.replacements = value, control.replacements + 1
    key = control.key

    def edited() -> Any:
        try:
            return edit(control.value)
        except PatternError as error:
            raise _in_the_page_s_words(error) from None

    def changed() -> None:
        if (
            key == control.key
            and (sent := st.session_state.get(key, control.value)) != control.value
        ):
            control.value = sent
            apply(edited)

    # As a default, not through the session state, which a widget misses if its code loads late.
    default = {"value": value}
    if options is not None:
        default = {"options": options, "index": None if value is None else options.index(value)}
    return {"key": key, "on_change": changed, **default}
