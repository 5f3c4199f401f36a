"""Goals for the sidebar's pattern, checked after every edit."""

import streamlit as st

from bsviz.course import library
from bsviz.ui import grid, state, waiting, widgets

pattern, challenges = state.pattern(), library.course().challenges
widgets.heading("Challenges", "Change the rules in the sidebar, or paint, until every goal is met.")
solved, peeked = (st.session_state.setdefault(key, set()) for key in ("solved", "peeked"))
linked = st.session_state.get("challenge", st.query_params.get("challenge"))
with st.container():
    if linked is not None and linked not in challenges:
        st.info("The link names a challenge that this course does not have, so here is the first.")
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


def peek() -> None:
    peeked.add(name)
    state.replace_with(challenge.solution.replace)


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
            st.info(
                f"This challenge needs **{widgets.plain(marks[0].goal)}**, and yours has "
                f"{widgets.plain(marks[0].found)}. Change that in the sidebar, or load the starting "
                "pattern."
            )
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
        if pattern.digest == challenge.solution.digest and name in peeked:
            st.info(
                "This is one solution. Change it and still meet the goals, to solve it yourself."
            )
        elif all(mark.is_met for mark in marks):
            solved.add(name)
            st.success(
                f"**Solved**, {len(solved)} of {len(challenges)}. Can you do it with fewer blocks?",
                icon=":material/trophy:",
            )
    with st.expander("A hint", key=f"hint_{name}"):
        st.markdown(challenge.hint)
        st.button("Load a solution", "solve", on_click=peek)
