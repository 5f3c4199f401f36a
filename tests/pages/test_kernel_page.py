import os

import pytest
import torch

import bsviz
from app_test import control, metrics, open_app, page_text, shown_text, visit
from bsviz.bench.suite import recording
from bsviz.bench.suite.loops.cases import DECODE_WINDOW
from bsviz.bench.suite.records import OURS, SLICED
from bsviz.replay import walk
from specs import make, window

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def run(app, **settings):
    for key, value in settings.items():
        control(app, key).set_value(value).run()
    return app.button(key="run").click().run()


def verdicts(app):
    table = next(table.value for table in app.table if "Verdict" in table.value)
    return dict(zip(table["Tensor"], table["Verdict"], strict=True))


def test_the_interpreter_checks_the_kernel_and_claims_no_speedup():
    app = run(open_app("kernel", make(128, 64, window(0))), backend="interpreter", backward=True)
    assert "Triton kernel in the CPU interpreter" in page_text(app)
    assert metrics(app)["Speedup over dense"] == "–"
    assert metrics(app)["Ideal speedup"] == "2.00×"
    assert verdicts(app) == dict.fromkeys(["Output", "dQ", "dK", "dV"], "pass")


def test_a_result_survives_a_visit_elsewhere_and_goes_stale_with_the_pattern():
    app = run(open_app("kernel", make(512, 64, window(0))), backend="torch")
    shown = metrics(app)
    assert "Block-wise PyTorch" in page_text(app)
    assert shown["Speedup over dense"].endswith(("×", "disturbed"))
    assert metrics(visit(visit(app, "design"), "kernel")) == shown
    assert not app.warning
    control(app, "rule_0_window_radius").set_value(1).run()
    assert "**Stale:** the pattern" in shown_text(app.warning)
    assert metrics(app) == shown
    assert "Predicted GPU time: " in page_text(app)
    assert not run(app).warning


def test_every_visitor_gets_a_time_of_their_own():
    runs = [run(open_app("kernel", make(256, 64, window(0))), backend="torch") for _ in range(2)]
    first, second = (app.session_state.verify_and_time_done.ticket.job for app in runs)
    assert first is not second


def test_a_long_input_says_that_it_was_sampled():
    app = run(open_app("kernel", make(65_536, 64, window(0))), backend="torch", head_size=16)
    assert "sampled rows were checked" in page_text(app)
    assert "Masked attention was not timed" in page_text(app)


def test_a_refused_job_is_explained():
    app = run(open_app("kernel", bsviz.preset("dense", 16_384)), backend="interpreter")
    assert "Use fewer tokens or heads" in shown_text(app.error)


def test_a_refusal_offers_no_second_try():
    app = open_app("kernel", make(65_536, 64, window(0)))
    app = choose(app, kernel_view="Who does what", timeline_gpu="h200", timeline_heads_h200=256)
    assert "Use fewer heads or tokens" in shown_text(app.error)
    assert "Try again" not in [button.label for button in app.button]


@pytest.mark.gpu
def test_the_gpu_kernel_runs_from_the_page():
    app = run(open_app("kernel", bsviz.preset("bigbird", 16_384)), backward=True)
    print(metrics(app), page_text(app))
    assert "Triton kernel on the GPU" in page_text(app)
    assert all(value.endswith(("×", "ms")) for value in metrics(app).values())
    assert verdicts(app) == dict.fromkeys(["Output", "dQ", "dK", "dV"], "pass")


def test_without_triton_the_player_shows_a_labelled_recording(monkeypatch):
    monkeypatch.setattr(walk, "can_capture", lambda: False)
    app = control(open_app("kernel"), "kernel_view").set_value("Step through").run()
    assert "A recording, not your pattern" in page_text(app)


def choose(app, **views):
    for key, value in views.items():
        control(app, key).set_value(value).run()
    return app


def test_decoding_runs_the_chosen_position_and_shows_its_bytes():
    app = choose(open_app("kernel", make(256, 32, window(1), causal=True)), kernel_phase="Decoding")
    app = run(app, decoding_position=99, decoding_key_heads=1, dtype="float32", backend="torch")
    assert "decoding position 99" in page_text(app)
    # Position 99 is allowed keys 64 to 99, and this back end gathers their two tiles.
    assert metrics(app)["Ideal speedup"] == "2.78×"
    assert metrics(app)["Bytes read"] == f"{64 * 2 * 64 * 4 / 1024} KiB"
    assert verdicts(app) == {"Output": "pass"}
    assert "saves nothing" not in page_text(app)
    assert "saves nothing" in page_text(run(app, decoding_position=40))


@no_gpu
def test_without_a_gpu_decoding_shows_the_recorded_times_of_a_window():
    app = choose(open_app("kernel"), kernel_phase="Decoding")
    assert "the last 4,096 of 131,072 keys, so the ideal speedup is 32.0×" in page_text(app)
    (table,) = (each.value for each in app.table)
    recorded = [
        each for each in recording.shipped().loops.points if each.loop.kind == DECODE_WINDOW
    ]
    assert list(table["Batch"]) == ["1", "16"]
    for column, name in {"bsviz": OURS, "SDPA on the window's keys": SLICED}.items():
        shown = [float(text.removesuffix(" ms")) for text in table[column]]
        assert shown == pytest.approx([each.median(name) for each in recorded], rel=0.01)


@no_gpu
def test_without_a_gpu_the_simple_kernel_is_checked_and_its_times_are_a_recording():
    app = run(choose(open_app("kernel", make(64, 32, window(0))), kernel_choice="Simple"))
    assert "Simple Triton kernel in the CPU interpreter" in page_text(app)
    assert verdicts(app) == {"Output": "pass"}
    assert "A recording, not your pattern" in page_text(app)
    assert {"Simple kernel, recorded", "Tuned kernel, recorded"} < set(metrics(app))


@no_gpu
def test_without_a_gpu_no_timeline_passes_for_a_measured_one():
    app = choose(open_app("kernel"), kernel_view="Who does what", timeline_gpu="own")
    assert "cannot be measured here" in page_text(app)
    assert "Measured on" not in page_text(app)


@pytest.mark.gpu
def test_a_gpu_run_stands_beside_its_prediction_and_on_a_measured_roofline():
    app = run(open_app("kernel", bsviz.preset("bigbird", 16_384)))
    print(metrics(app), page_text(app))
    assert "The dots and the ceilings were **measured**" in page_text(app)
    assert "Predicted time" in metrics(app)
    assert ("Prediction's error" in metrics(app)) != ("is not calibrated" in page_text(app))


@pytest.mark.gpu
def test_the_gpu_times_a_decoding_step_and_the_simple_kernel():
    app = open_app("kernel", bsviz.preset("streamingllm", 16_384))
    app = run(choose(app, kernel_choice="Simple"))
    assert {"Simple kernel, measured", "Tuned kernel, measured"} < set(metrics(app))
    assert verdicts(app) == {"Output": "pass"}
    app = run(choose(app, kernel_phase="Decoding"), decoding_key_heads=4)
    assert verdicts(app) == {"Output": "pass"}
    if "PYTEST_XDIST_WORKER" in os.environ and "Another program may be using" in page_text(app):
        pytest.skip("other tests shared the GPU; run this one alone")
    assert float(metrics(app)["Measured time"].removesuffix(" ms")) > 0
    assert metrics(app)["Speedup over dense"].endswith("×")


@pytest.mark.gpu
def test_the_gpu_measures_a_timeline():
    app = open_app("kernel", bsviz.preset("bigbird"))
    app = choose(app, kernel_view="Who does what", timeline_gpu="own")
    assert "Measured on" in page_text(app.button(key="measure").click().run())
