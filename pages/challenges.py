"""Goals for the sidebar's pattern, checked after every edit."""

import streamlit as st

from bsviz.course import library
from bsviz.ui import grid, state, waiting, widgets

pattern, challenges = state.pattern(), library.course().challenges
widgets.heading("Challenges", "Change the rules in the sidebar, or paint, until every goal is met.")
name = st.selectbox(
    "Challenge",
    list(challenges),
    format_func=lambda name: challenges[name].title,
    key="challenge",
    persist_state="session",
    width=320,
)
challenge = challenges[name]

task, picture = st.columns([5, 4], gap="large")
with picture:
    grid.of_blocks(pattern, "entry")
with task:
    st.markdown(challenge.text)
    st.button(
        "Load the starting pattern",
        "start",
        on_click=state.replace_with,
        args=(challenge.start.replace,),
    )
    marks = waiting.result("marks", "bsviz.course.present:mark", challenge, pattern)
    rows = [
        {
            "Goal": widgets.plain(mark.goal),
            "Yours": f":{'green[✓' if mark.is_met else 'red[✗'} {widgets.plain(mark.found)}]",
        }
        for mark in marks
    ]
    st.table(rows, hide_index=True)
    with st.empty():
        if all(mark.is_met for mark in marks):
            st.success("**Solved.** Can you do it with fewer blocks?", icon=":material/trophy:")
        elif not marks[0].is_met:
            st.info("This challenge has its own size. Load its starting pattern to see the goals.")
    with st.expander("A hint", key=f"hint_{name}"):
        st.markdown(challenge.hint)
        st.button(
            "Load a solution",
            "solve",
            on_click=state.replace_with,
            args=(challenge.solution.replace,),
        )
