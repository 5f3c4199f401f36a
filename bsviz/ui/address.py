"""Keeps the visitor's pattern and stack in the page's address, so that a reload loses neither."""

import secrets
from collections.abc import Callable
from typing import Any

import streamlit as st

from bsviz.cache import SizedCache
from bsviz.errors import PatternError
from bsviz.formats import links
from bsviz.pattern import Pattern, Stack
from bsviz.ui import state

_DRAFT = "draft."
# A listed block takes about this much as Python objects.
_BYTES_A_BLOCK = 120


def _size(source: Pattern | Stack) -> int:
    patterns = source.distinct if isinstance(source, Stack) else [source]
    return sum(
        _BYTES_A_BLOCK
        * (len(each.add_blocks) + len(each.remove_blocks) + len(each.document_lengths))
        + len(str(each.metadata))
        + sum(len(getattr(rule, "bits", "")) for rule in each.rules)
        for each in patterns
    )


# What is too large for a link waits here under a name that cannot be guessed.
_drafts: SizedCache[tuple[Any, int]] = SizedCache(lambda draft: draft[1], max_bytes=2**28)


def _read(name: str, code: str, decode: Callable[[str], Any]) -> Any:
    if not code.startswith(_DRAFT):
        return decode(code)
    if draft := _drafts.find((name, code)):
        return draft[0]
    raise PatternError(
        f"This address named a large {name} that the server no longer holds; upload its file again."
    )


def follow() -> None:
    """Only when a visit begins: later requests may carry an address from before the last edit."""
    if "addresses" in st.session_state:
        return
    st.session_state.addresses = {}
    if (code := st.query_params.get(links.PARAMETER)) is not None:
        state.change(lambda: _read(links.PARAMETER, code, links.decode))
    if (stack_code := st.query_params.get(links.STACK_PARAMETER)) is not None:
        state.change_stack(lambda: _read(links.STACK_PARAMETER, stack_code, links.decode_stack))


def _code(name: str, source: Pattern | Stack) -> str:
    known, code = st.session_state.addresses.get(name, (None, ""))
    if known is not source:
        code = links.encode(source)
        if code is None:
            code = st.session_state.setdefault("draft", _DRAFT + secrets.token_urlsafe(16))
            _drafts.put((name, code), (source, _size(source)))
        st.session_state.addresses[name] = source, code
    return str(code)


def update() -> None:
    histories: dict[str, state.History[Any]] = {
        links.PARAMETER: state.history(),
        links.STACK_PARAMETER: state.stack_history(),
    }
    for name, history in histories.items():
        if history.past or history.future:
            if st.query_params.get(name) != (code := _code(name, history.current)):
                st.query_params[name] = code
        elif name in st.query_params:
            del st.query_params[name]
