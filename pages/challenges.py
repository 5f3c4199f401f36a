"""Goals for the sidebar's pattern, checked after every edit."""

import os

import streamlit as st

from bsviz.course import library
from bsviz.course.model import Challenge
from bsviz.course.present import Mark, mark
from bsviz.formats import links
from bsviz.ui import widgets
from bsviz.ui.components import course_checks, grid
from bsviz.ui.state import classroom, controls, page_jobs, storage, workspace

# The name travels in the address, so the mark does not depend on what the browser has stored.
_SOLUTION_NAME = "The given solution"


def _chosen(challenges: dict[str, Challenge]) -> str:
    name = st.session_state.get("chosen_challenge", st.query_params.get("challenge"))
    with st.container():
        if name is not None and name not in challenges:
            st.info(
                "The link names a challenge that this course does not have, so here is the first."
            )
    name = name if name in challenges else next(iter(challenges))
    titles = library.distinct_titles(challenges)
    st.selectbox(
        "Challenge",
        format_func=lambda each: titles[each],
        width=320,
        **controls.bound(
            "challenge",
            name,
            lambda new: st.session_state.update(chosen_challenge=new),
            list(challenges),
        ),
    )
    st.session_state.chosen_challenge = st.query_params["challenge"] = name
    return str(name)


def _load_solution(name: str, challenge: Challenge) -> None:
    storage.put("peeked", name, True)
    workspace.replace_with(challenge.solution.replace(name=_SOLUTION_NAME))


def _goals(marks: list[Mark]) -> None:
    size, *goals = marks
    if not size.is_met:
        st.info(
            f"This challenge needs **{widgets.plain(size.goal)}**, and yours has "
            f"{widgets.plain(size.found)}. Change that in the sidebar, or load the starting pattern."
        )
        return
    signs = {True: ":green[✓", False: ":red[✗"}
    rows = [
        {
            "Goal": widgets.plain(mark.goal),
            "Yours": f"{signs[mark.is_met]} {widgets.plain(mark.found)}]",
        }
        for mark in goals
    ]
    st.table(rows, hide_index=True)


def _hand_in(name: str) -> None:
    with st.popover("Hand in", icon=":material/link:"):
        if code := links.encode(workspace.pattern()):
            st.caption("Give this link to your teacher. It opens this challenge with your pattern.")
            st.code(widgets.link("challenges", challenge=name, pattern=code), language=None)
        else:
            st.info("This pattern is too large for a link. Use fewer painted blocks or masks.")


def _room_results(challenges: dict[str, Challenge]) -> None:
    if room := classroom.taught():
        counts = room.solved_counts()
        rows = [
            {"Challenge": widgets.plain(title), "Students who have solved it": counts[name]}
            for name, title in library.distinct_titles(challenges).items()
        ]
        st.table(rows, hide_index=True)


def _verdict(name: str, challenges: dict[str, Challenge], marks: list[Mark]) -> None:
    pattern = workspace.pattern()
    titles = library.distinct_titles(challenges)
    solved = [title for key, title in titles.items() if storage.get("solved", key)]
    is_solution = pattern.digest == challenges[name].solution.digest
    if is_solution and (pattern.name == _SOLUTION_NAME or storage.get("peeked", name)):
        st.info(
            "This is the given solution. Change it and still meet the goals, to solve it yourself."
        )
    elif is_solution and len(workspace.history().past) <= 1 and not storage.is_loaded():
        # It came with the address. Only the browser knows whether it was loaded in an earlier visit.
        if storage.ask_for_entries():
            st.rerun()
    elif classroom.was_sent(pattern):
        st.caption(
            "Your teacher sent this pattern. Change it and meet the goals, to solve it yourself."
        )
    elif all(mark.is_met for mark in marks):
        if not storage.get("solved", name):
            storage.put("solved", name, True)
            # The browser is told of changes before the page is drawn.
            st.rerun()
        st.success("**Solved.** Can you find an even better pattern?", icon=":material/trophy:")
        _hand_in(name)
    if solved:
        listed = widgets.plain(", ".join(solved))
        st.caption(f"You have solved {len(solved)} of {len(challenges)}: {listed}.")


def show_challenge(challenges: dict[str, Challenge]) -> None:
    name = _chosen(challenges)
    challenge, pattern = challenges[name], workspace.pattern()
    task, picture = st.columns([5, 4], gap="large")
    with task:
        st.markdown(challenge.text)
        st.button(
            "Load the starting pattern",
            "start",
            on_click=workspace.replace_with,
            args=(challenge.start,),
        )
        results = st.container()
        with st.expander("A hint", key=f"hint_{name}"):
            st.markdown(challenge.hint)
            if not os.environ.get(library.HIDE_SOLUTIONS_VARIABLE):
                st.button(
                    "Load a solution", "solve", on_click=_load_solution, args=(name, challenge)
                )
        _room_results(challenges)
    with picture:
        grid.of_blocks(pattern, "entry")
    with results:
        marks = page_jobs.result(mark, challenge, pattern)
        _goals(marks)
        _verdict(name, challenges, marks)


course = library.course()
widgets.heading("Challenges", "Change the rules in the sidebar, or paint, until every goal is met.")
with course_checks.problems_above(course):
    show_challenge(course.challenges)
