import gc
import os
from pathlib import Path

import plotly.graph_objects as go
import pytest
from hypothesis import HealthCheck, settings

from bsviz.charts.chart import Chart

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Test processes that each spin up a thread a core only slow one another down.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# With torch and transformers loaded, the default collections take a sixth of the tests' time.
gc.set_threshold(100_000)
# `support/sitecustomize.py` does the same for child processes.
search_path = str(Path(__file__).with_name("support")), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def checked_charts(monkeypatch):
    """Every chart must pass Plotly's checks and have labelled axes."""
    finished = Chart.finished

    def check_first(chart):
        for name in "xy":
            axis = chart.layout[f"{name}axis"]
            named_bars = name == "y" and chart.data[0].get("orientation") == "h"
            assert axis["title"]["text"] or named_bars or axis.get("visible") is False
        go.Figure(finished(chart))
        return finished(chart)

    monkeypatch.setattr(Chart, "finished", check_first)
