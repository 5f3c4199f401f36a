"""Up to four patterns side by side."""

import streamlit as st

from bsviz.ui import pins, state, widgets

pattern = state.pattern()
widgets.heading("Compare", "Pin the sidebar's pattern, change it, and pin it again; up to four.")
st.button(
    "Pin the current pattern",
    key="pin",
    type="primary",
    icon=":material/push_pin:",
    disabled=not pins.can_pin(pattern),
    on_click=pins.pin,
    args=(pattern,),
)
if not pins.pinned():
    st.info("Nothing is pinned yet. The Gallery's patterns can be pinned too.")
    st.stop()

pins.pictures()
timed = pins.timings()
figures, difference = st.columns(2, gap="large")
with figures:
    pins.table(timed)
if len(pins.pinned()) > 1:
    with difference:
        pins.difference()
