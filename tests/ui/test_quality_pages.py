import pytest

import bsviz
from app_test import checked, control, metrics, open_app, page_text, shown_text, visit
from specs import make, window


@pytest.fixture(autouse=True)
def one_model(monkeypatch):
    monkeypatch.setenv("BSVIZ_MODELS", "distilbert/distilgpt2")


def test_a_switch_puts_in_a_bug_and_a_check_catches_it():
    app = open_app("mistakes")
    assert "✗" not in app.table[0].value.to_string()
    assert "**Brought down** from 4,096 to 17 tokens" in page_text(app)
    app.toggle(key="fault_padding").set_value(True).run()
    assert "This pattern hides the bug" in page_text(app)
    app.toggle(key="fault_no-triangle").set_value(True).run()
    assert "✗" in app.table[0].value["With the bugs"][1]


def test_training_from_the_page():
    app = open_app("train", make(8, 2, window(0)))
    app.number_input(key="toy_layers").set_value(1)
    found = {
        name: float(value.strip(">%"))
        for name, value in metrics(app.button(key="train").click().run()).items()
    }
    assert found["Dense"] > 95
    assert found["Sparse, as shown"] == pytest.approx(found["Reach's limit"], abs=3)


def test_a_model_reads_the_visitor_s_text():
    app = open_app("model", make(32, 8, window(0), causal=True))
    assert app.selectbox(key="model").options == ["distilbert/distilgpt2"]
    found = metrics(app.button(key="read").click().run())
    assert float(found["Perplexity, dense"]) < float(found["Perplexity, sparse"].replace(",", ""))
    app.text_area(key="text").set_value("Too short.")
    assert "only 3 tokens" in shown_text(app.button(key="read").click().run().error)
    control(app, "causal").set_value(False).run()
    assert app.button(key="read").disabled
    assert "Turn on **Causal**" in shown_text(app.info)
    assert "On the Stack page" in shown_text(
        app.selectbox(key="attend_by").select("Your stack").run().info
    )

    visit(app, "adaptive").selectbox(key="qk_source").select("A model's head").run()
    app.text_area(key="text").set_value("")
    assert "of the attention mass" in page_text(checked(app.button(key="choose").click().run()))


def test_an_adaptive_pattern_becomes_the_visitor_s_own():
    app = open_app("adaptive")
    app.selectbox(key="method").select_index(2).run()
    assert "sorted by group" in page_text(app)
    app.button(key="open_adaptive").click().run()
    pattern = app.session_state.history.current
    assert (bsviz.work(pattern).active_blocks, len(pattern.metadata["token_order"])) == (122, 512)
