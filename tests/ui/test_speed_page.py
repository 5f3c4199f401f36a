import pytest

import bsviz
from app_test import control, open_app, page_text, shown_text
from bsviz.speed import recording
from bsviz.speed.cases import EXPERIMENT_TITLES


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
