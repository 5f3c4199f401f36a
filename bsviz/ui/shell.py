"""What surrounds every page: navigation, and the pattern's controls in the sidebar."""

from pathlib import Path

import streamlit as st

from bsviz.ui import APP_DIRECTORY, sidebar, state, upload, widgets

PAGES = {
    "design": ":material/grid_on:",
    "paint": ":material/brush:",
    "gallery": ":material/apps:",
    "reach": ":material/route:",
    "kernel": ":material/bolt:",
    "speed": ":material/speed:",
    "compare": ":material/compare:",
    "export": ":material/ios_share:",
}


def page_path(name: str) -> Path:
    return APP_DIRECTORY / "pages" / f"{name}.py"


def main() -> None:
    st.set_page_config("bsviz", ":material/grid_on:", layout="wide", initial_sidebar_state=340)
    st.logo(Path(__file__).with_name("logo.svg"), size="large")
    pages = [
        st.Page(page_path(name), title=name.title(), icon=icon) for name, icon in PAGES.items()
    ]
    page = st.navigation(pages, position="top")
    upload.follow_link()
    with st.sidebar:
        sidebar.show()
    # Always there, so that a message does not shift the page's elements and redraw them.
    with st.empty():
        if problem := state.take_problem():
            widgets.error(f"{problem} The pattern is unchanged.")
        elif notes := state.take_notes():
            st.info(widgets.plain(" ".join(notes)), icon=":material/info:")
    page.run()
