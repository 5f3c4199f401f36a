"""The kernel on this pattern: a timed run, its steps one by one, and how a GPU shares the work."""

import streamlit as st

from bsviz.ui import widgets
from bsviz.ui.components.kernel_views import decoding, prefill, simple, step_through, who_does_what
from bsviz.ui.state import button_jobs, settings, workspace

with st.container(horizontal=True, vertical_alignment="center"):
    with st.container(width=290):
        widgets.heading("Kernel", "How fast is it, is it right, and how does it work?")
    view = settings.view("View", "kernel_view", ["Run", "Step through", "Who does what"])
    toolbar = st.container(horizontal=True, vertical_alignment="center", width="content")

if view == "Run":
    with toolbar:
        show = decoding.show
        if settings.view("Phase", "kernel_phase", ["Prefill", "Decoding"]) == "Prefill":
            kernel = settings.view("Kernel", "kernel_choice", ["Tuned", "Simple"])
            show = prefill.show if kernel == "Tuned" else simple.show
    show(workspace.pattern(), button_jobs.machine())
elif view == "Step through":
    step_through.show(workspace.pattern(), toolbar)
else:
    who_does_what.show(workspace.pattern())
