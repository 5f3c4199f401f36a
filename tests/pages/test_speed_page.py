from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsviz
from app_test import control, open_app, page_text, shown_text
from bsviz.bench.records import Timing
from bsviz.bench.suite import recording
from bsviz.bench.suite.cases import EXPERIMENT_TITLES, SWEEPS
from bsviz.bench.suite.findings import findings
from bsviz.bench.suite.records import DENSE, OURS


def test_every_recording_is_labelled_with_its_own_card_and_pattern():
    app = open_app("speed", bsviz.preset("diagonal").replace(name="Mine"))
    for name in EXPERIMENT_TITLES:
        app.button_group(key="experiment").set_value(name).run()
        recorded, label = recording.shipped().experiment(name), shown_text(app.info)
        assert "A recording, not your pattern" in label
        assert str(recorded.stamp) in label
        assert recorded.spec["name"] in label
        assert getattr(recorded, "kind", name) == name
        assert "Mine" not in page_text(app)
        assert app.get("plotly_chart")


@pytest.mark.parametrize(("suite_date", "is_marked"), [("2000-01-01", False), ("2999-01-01", True)])
def test_a_recording_that_is_older_than_the_suite_is_marked(monkeypatch, suite_date, is_marked):
    shipped = recording.shipped()
    suite = replace(shipped.suite, stamp=replace(shipped.suite.stamp, date=suite_date))
    monkeypatch.setattr(shipped, "suite", suite)
    app = open_app("speed", bsviz.preset("diagonal"))
    assert ("earlier version of the kernel" in page_text(app)) == is_marked


SPARSE_MS = {"win": 5, "tie": 10.5, "loss": 20, "disturbed": 20}


def timed_as(point, outcome):
    times = {DENSE: 10} | ({OURS: SPARSE_MS[outcome]} if outcome else {})
    return replace(
        point,
        timings={
            name: Timing(name, ms, ms - 1, ms + 1, ms, 0, disturbed=outcome == "disturbed")
            for name, ms in times.items()
        },
    )


@given(st.sampled_from(list(SWEEPS)), st.lists(st.sampled_from([*SPARSE_MS, None]), min_size=12))
def test_a_finding_is_true_of_the_sweep_whichever_points_were_timed(kind, outcomes):
    sweep = recording.shipped().sweeps[kind]
    points = list(map(timed_as, sweep.points, outcomes))
    found = findings(replace(sweep, points=points))
    at = {
        name: [p for p, o in zip(points, outcomes, strict=False) if o == name] for name in SPARSE_MS
    }
    assert (found.losses, found.ties, found.disturbed) == (at["loss"], at["tie"], at["disturbed"])
    if found.compared:
        aligned, scattered = found.compared
        assert (aligned.series, scattered.series) == ("block-aligned", "scattered")
        assert aligned.x == pytest.approx(scattered.x, rel=0.02)
        assert OURS in aligned.timings.keys() & scattered.timings.keys()
        return
    if found.wins_from:
        assert all(point.x < found.wins_from for point in at["loss"] + at["tie"])
        assert found.wins_from in [point.x for point in at["win"]]
    assert ("Dense attention wins" in str(found)) == bool(at["loss"])
    assert ("too close to call" in str(found)) == bool(at["tie"])
    assert "Sparse wins" not in str(found) or at["win"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["breakdown", "density"])
def test_a_measurement_replaces_the_recording_and_goes_stale(name):
    app = open_app("speed", bsviz.preset("tridiagonal", 2048).replace(name="Mine"))
    app.button_group(key="experiment").set_value(name).run()
    app.button(key="measure").click().run()
    assert not app.exception
    assert "**Measured here**" in shown_text(app.success)
    assert "“Mine”" in shown_text(app.success)
    assert not app.info
    control(app, "causal").set_value(True).run()
    assert "Stale" in shown_text(app.warning)


def test_a_recording_says_whether_it_is_of_the_current_pattern():
    recorded = bsviz.Pattern.from_dict(recording.shipped().breakdown.spec)
    own = open_app("speed", recorded.replace(name="Mine"))
    assert "Recorded for your pattern" in [header.value for header in own.header]
    assert "not your pattern" not in page_text(own)
    assert "not your pattern" in page_text(control(own, "experiment").set_value("density").run())
    assert "not your pattern" in page_text(open_app("speed", recorded.replace(causal=True)))


def test_a_sweep_names_the_wins_that_skipped_pairs_do_not_explain():
    sweep = recording.shipped().sweeps["length"]
    twice_as_fast = [timed_as(point, "win") for point in sweep.points]
    text = str(findings(replace(sweep, points=twice_as_fast)))
    assert "At 256 and 512 tokens the speedup is above the ideal" in text
