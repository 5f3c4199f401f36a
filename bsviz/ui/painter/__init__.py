"""The canvas on which blocks are painted.

The browser numbers its actions and sends all that have not been acknowledged, each time. Streamlit
may merge or skip reruns, but no action is then lost or applied twice.
"""

import base64
import zlib
from typing import Any

import numpy as np
import streamlit as st

from bsviz.analysis.owners import NOBODY, owner_labels
from bsviz.cache import SizedCache
from bsviz.figures.style import owner_colours
from bsviz.pattern import Pattern, editing
from bsviz.pattern.layout import dense_blocks
from bsviz.pattern.pattern import layout_of
from bsviz.ui import results, state, widgets

MAX_BLOCKS = 2048
# A cell's byte: 0 for off, a rule's index plus 1, or FORBIDDEN; PARTIAL is a flag on top.
_FORBIDDEN, _PARTIAL = 127, 128
_mount = widgets.component("painter", __file__)
_grids: SizedCache[str] = SizedCache(len, max_bytes=2**25)


def _grid(base: Pattern) -> str:
    cells = (results.owners(base) - NOBODY).astype(np.uint8)
    cells[layout_of(base).partial] |= _PARTIAL
    cells[~dense_blocks(base)] = _FORBIDDEN
    return base64.b64encode(zlib.compress(cells.tobytes())).decode()


def _perform(action: dict[str, Any]) -> None:
    history = state.history()
    pattern = history.current
    if action["kind"] == "undo":
        history.undo()
    elif action["kind"] == "redo":
        history.redo()
    elif action["kind"] == "clear":
        history.adopt(editing.unpainted(pattern))
    elif action["side"] == pattern.blocks:
        blocks = [divmod(place, pattern.blocks) for place in action["places"]]
        history.adopt(editing.paint(pattern, blocks, bool(action["on"])))


def _receive() -> None:
    message = st.session_state.painter.get("message") or {}
    canvas, done = st.session_state.get("painter_done", (None, 0))
    if canvas != message.get("canvas"):
        canvas, done = message.get("canvas"), 0
    for action in message.get("actions", []):
        if action["number"] > done:
            done = action["number"]
            st.session_state.painter_done = canvas, done
            _perform(action)


def show() -> None:
    history = state.history()
    pattern, base = history.current, editing.unpainted(history.current)
    canvas, done = st.session_state.get("painter_done", (None, 0))
    data = {
        "grid": _grids.get((base.digest, base.rules), lambda: _grid(base)),
        "side": pattern.blocks,
        "blockSize": pattern.block_size,
        "tokens": pattern.seq_len,
        "labels": owner_labels(pattern),
        "colours": owner_colours(len(pattern.rules)),
        "added": [query * pattern.blocks + key for query, key in pattern.add_blocks],
        "removed": [query * pattern.blocks + key for query, key in pattern.remove_blocks],
        "canUndo": bool(history.past),
        "canRedo": bool(history.future),
        "canvas": canvas,
        "done": done,
    }
    _mount(key="painter", data=data, on_message_change=_receive)
