"""Goals for the sidebar's pattern, checked after every edit."""

import streamlit as st

from bsviz.course import library
from bsviz.ui import grid, state, waiting, widgets

pattern, challenges = state.pattern(), library.course().challenges
widgets.heading("Challenges", "Change the rules in the sidebar, or paint, until every goal is met.")
solved = st.session_state.setdefault("solved", set())
linked = st.session_state.get("challenge", st.query_params.get("challenge"))
name = st.selectbox(
    "Challenge",
    list(challenges),
    list(challenges).index(linked) if linked in challenges else 0,
    format_func=lambda name: challenges[name].title,
    key="challenge",
    persist_state="session",
    width=320,
)
st.query_params["challenge"] = name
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
    with st.container():
        if not marks[0].is_met:
            st.info(f"To begin, load the starting pattern. It has {widgets.plain(marks[0].goal)}.")
        else:
            signs = {True: ":green[✓", False: ":red[✗"}
            rows = [
                {
                    "Goal": widgets.plain(mark.goal),
                    "Yours": f"{signs[mark.is_met]} {widgets.plain(mark.found)}]",
                }
                for mark in marks[1:]
            ]
            st.table(rows, hide_index=True)
        if all(mark.is_met for mark in marks):
            solved.add(name)
            st.success(
                f"**Solved**, {len(solved)} of {len(challenges)}. Can you do it with fewer blocks?",
                icon=":material/trophy:",
            )
    with st.expander("A hint", key=f"hint_{name}"):
        st.markdown(challenge.hint)
        st.button(
            "Load a solution",
            "solve",
            on_click=state.replace_with,
            args=(challenge.solution.replace,),
        )
