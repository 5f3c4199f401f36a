"""Every page shows the same labelled prediction, or says why there is none."""

import json

import pytest
import torch
from streamlit.testing.v1 import AppTest

import bsviz
from app_test import checked, control, metrics, open_app, page_text, visit
from bsviz import wording
from bsviz.bench.records import Workload
from bsviz.prediction import cards
from bsviz.prediction.predict import predict
from bsviz.ui.components import prediction
from specs import make, window

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's run sets the workload")
PATTERN = make(4096, 64, window(2))


def time_of(pattern, **sizes):
    return wording.milliseconds(predict(pattern, Workload(**sizes), "h200").predicted_ms)


def test_the_prediction_needs_no_run_and_follows_edits_and_settings_to_every_page():
    app = open_app("kernel", PATTERN)
    assert metrics(app)["Predicted time"] == time_of(PATTERN)
    assert "Predicted, not measured" in page_text(app)
    assert "ceilings were **recorded**" in page_text(app)
    control(app, "predicted_heads").set_value(32).run()
    control(visit(app, "design"), "rule_0_window_radius").set_value(5).run()
    expected = time_of(make(4096, 64, window(5)), heads=32)
    assert f"Predicted GPU time: {expected}" in page_text(app)
    assert metrics(visit(app, "speed"))["Predicted time"] == expected
    visit(app, "compare").button(key="pin").click().run()
    assert (
        checked(app).table[0].value.set_index("Metric").loc["Predicted GPU time", "A"] == expected
    )
    assert "Predicted, not measured" in page_text(app)


def test_a_shape_that_is_not_calibrated_gets_its_reason_and_no_number(monkeypatch, tmp_path):
    stored = json.loads(cards.SHIPPED["h200"].read_text())
    del stored["constants"][:2], stored["measurements"]["kernels"][:2]
    (path := tmp_path / "without-tiles-of-16.json").write_text(json.dumps(stored))
    monkeypatch.setenv("BSVIZ_CARD", str(path))
    app = open_app(pattern=make(512, 16, window(2)))
    for page in ("design", "kernel", "speed"):
        assert "This pattern runs in tiles of 16" in page_text(visit(app, page))
        assert "Predicted time" not in metrics(app)
    control(app, "experiment").set_value("block-size").run()
    assert "No prediction at block size 16." in page_text(app)
    assert "Predicted, not measured" in page_text(app)
    assert app.header[0].value == "Predicted for random patterns"


def test_an_own_calibration_can_be_chosen_beside_the_shipped_one_of_its_card(monkeypatch, tmp_path):
    (path := tmp_path / "mine.json").write_bytes(cards.SHIPPED["h200"].read_bytes())
    monkeypatch.setenv("BSVIZ_CARD", str(path))
    app = open_app("kernel", PATTERN)
    assert control(app, "predicted_card").options[:2] == ["NVIDIA H200 (mine.json)", "NVIDIA H200"]
    for card in ("h200", str(path)):
        app = control(app, "predicted_card").set_value(card).run().run()
        assert control(app, "predicted_card").value == card


def test_no_page_calls_a_difference_within_the_model_s_error_a_win():
    pattern = make(512, 64, {"type": "dense"})
    found = predict(pattern, Workload(), "h200")
    assert 1 < found.speedup < 1 + found.dense_accuracy.percentile_90
    app = open_app(pattern=pattern)
    assert "(too close to call)" in page_text(app)
    assert f"dense {wording.percent(found.dense_accuracy.median)}" in page_text(app)
    assert "Too close to call" in page_text(visit(app, "speed"))
    visit(app, "compare").button(key="pin").click().run()
    assert "**Too close to call:** A." in page_text(app)


def test_a_predicted_win_that_skipped_pairs_do_not_explain_is_marked():
    packed = make(4096, 64, {"type": "dense"}, causal=True, documents=[700, 1300, 500, 1596])
    app = open_app(pattern=packed)
    assert "(above the ideal)" in page_text(app)
    assert "pairs between documents" in page_text(visit(app, "speed"))
    assert not predict(make(4096, 64, window(16), causal=True), Workload(), "h200").is_above_ideal
    assert "above the ideal" not in page_text(open_app("kernel", PATTERN)).lower()


def test_several_predictions_are_labelled_with_the_larger_error_of_their_dense_models():
    def script():
        from bsviz.bench.records import Workload
        from bsviz.prediction.predict import predict
        from bsviz.ui.components import prediction
        from specs import make, window

        patterns = [make(8192, 64, window(1), documents=each) for each in (None, [100, 156] * 32)]
        found = {at: predict(each, Workload(), "h200") for at, each in enumerate(patterns)}
        prediction.label_several(found, str)

    text = page_text(AppTest.from_function(script, default_timeout=60).run())
    assert f"it is {wording.percent(cards.load('h200').packed_accuracy.median)} in" in text


def test_tiles_that_differ_from_the_blocks_are_explained():
    narrow = make(16_384, 128, window(32, "tokens"), causal=True)
    text = page_text(open_app("kernel", narrow))
    assert "Your blocks are 128×128, but on this card the kernel chooses tiles of 64×64." in text
    assert f"they hold {511 * 64**2:,} pairs, and the active blocks hold {255 * 128**2:,}." in text
    assert "Your blocks are" not in page_text(open_app("kernel", PATTERN))


def test_the_server_schedules_only_small_patterns():
    dense = {"type": "dense"}
    assert prediction.is_quick(bsviz.preset("bigbird", 16_384), Workload())
    assert not prediction.is_quick(make(65_536, 500, dense), Workload(heads=1))
    assert not prediction.is_quick(PATTERN, Workload(batch=1024))
    app = open_app(pattern=make(131_072, 500, dense))
    assert "too large to predict after every edit" in page_text(app)


def test_a_broken_calibration_is_reported_and_the_shipped_one_is_used(monkeypatch, tmp_path):
    monkeypatch.setenv("BSVIZ_CARD", str(tmp_path / "missing.json"))
    text = page_text(open_app(pattern=PATTERN))
    assert "BSVIZ_CARD is not used" in text
    assert f"Predicted GPU time: {time_of(PATTERN)}" in text
