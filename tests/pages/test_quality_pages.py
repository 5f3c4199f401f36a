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
    assert "**scaled down** from 4,096 to 17 tokens" in page_text(app)
    control(app, "fault_padding").set_value(True).run()
    assert "This pattern hides the bug" in page_text(app)
    control(app, "fault_no-triangle").set_value(True).run()
    assert "✗" in app.table[0].value["With the bugs"][1]


def test_a_bug_s_own_section_speaks_of_the_chosen_query():
    app = open_app("mistakes", make(17, 3, window(5), causal=True))
    for fault in ("no-rescaling", "wrong-corner", "pooled-query"):
        control(app, f"fault_{fault}").set_value(True).run()
    text = page_text(checked(app))
    assert "The cache holds 12 tokens, and one step computes queries 12 to 16" in text
    assert "so the triangle ends at key 0" in text
    assert "If the mean holds query 12, token 12 chooses block" in text
    assert "With the rescaling forgotten" in text
    text = page_text(checked(control(app, "toy_query").set_value(11).run()))
    assert "Query 11 was computed before this step" in text
    assert "Query 11 is the last of its block" in text


def test_training_from_the_page():
    app = open_app("train", make(64, 16, window(0)))
    control(app, "toy_layers").set_value(1)
    found = {
        name: float(value.strip(">%"))
        for name, value in metrics(app.button(key="train").click().run()).items()
    }
    assert found["Dense"] > 95
    assert found["Sparse, as shown"] == pytest.approx(found["Reach's limit"], abs=3)
    assert "limit with 1 layer" in page_text(app)
    # The stale result must not be explained by the controls' new values.
    control(app, "toy_layers").set_value(3).run()
    assert "limit with" not in page_text(app)
    assert "Sparse, earlier run" in metrics(app)


def test_a_model_reads_the_visitor_s_text():
    app = open_app("model", make(32, 8, window(0), causal=True))
    assert control(app, "model").options == ["distilbert/distilgpt2"]
    found = metrics(app.button(key="read").click().run())
    assert float(found["Perplexity, dense"]) < float(found["Perplexity, sparse"].replace(",", ""))
    assert "keeps the least" in page_text(app)
    control(app, "text").set_value("Too short.")
    text = page_text(checked(app.button(key="read").click().run()))
    assert "The text has only 3 tokens, so this run used the first 3 of the pattern's 32" in text
    assert "The pattern is dense at this length" in text
    assert "keeps the least" not in text
    assert "32 tokens" not in text
    control(app, "causal").set_value(False).run()
    assert app.button(key="read").disabled
    assert "Turn on **Causal**" in shown_text(app.info)
    assert "On the Stack page" in shown_text(
        control(app, "attend_by").select("Your stack").run().info
    )

    visit(app, "adaptive").selectbox(key="qk_source").select("A model's head").run()
    control(app, "text").set_value(" ".join(["word"] * 20))
    text = page_text(checked(app.button(key="choose").click().run()))
    assert "of the attention mass" in text
    assert "used the first 20 of the pattern's 32" in text
    assert "Your pattern has no bar, because it was bidirectional" in text


def test_a_model_writes_dense_beside_sparse():
    app = open_app("model", make(32, 8, window(3, "tokens"), causal=True))
    control(app, "model_task").set_value("Write text").run()
    # distilgpt2 caches 2 × 6 layers × 768 × 4 bytes, or 36 KiB, for each token.
    found = metrics(checked(app.button(key="read").click().run()))
    assert found == {"KV cache, dense": "1.1 MiB", "KV cache, sparse": "144.0 KiB"}
    assert "**12.9%** of the dense one" in page_text(app)
    assert "its peak" not in page_text(app)
    assert metrics(app.slider[0].set_value(2).run())["KV cache, dense"] == "612.0 KiB"


def test_a_cache_that_has_been_larger_shows_its_peak():
    app = open_app("model", make(32, 4, {"type": "dense"}, causal=True, documents=[12] + [4] * 5))
    control(app, "model_task").set_value("Write text").run()
    text = page_text(checked(app.button(key="read").click().run()))
    # The last step within the first document ends with 10 keys of 36 KiB. Dense ends with 31.
    assert "its peak was at least 360.0 KiB, which is **32.3%**" in text


def test_the_model_page_warns_of_a_document_with_no_sink_before_and_after_a_run():
    sink = {"type": "global", "positions": [0], "direction": "columns"}
    app = open_app("model", make(64, 8, window(0), sink, causal=True, documents=[32, 32]))
    assert "Rule #1 (global) counts from the sequence's start" in shown_text(app.warning)
    assert metrics(app.button(key="read").click().run())
    assert shown_text(app.warning).count("has no sink") == 1


def test_only_the_lengths_of_the_chosen_model_are_offered(monkeypatch):
    monkeypatch.delenv("BSVIZ_MODELS")
    app = open_app("model", make(32, 8, window(0), causal=True))
    control(app, "model_tokens").set_value(2048).run()
    control(app, "model").select("distilbert/distilgpt2").run()
    lengths = control(checked(app), "model_tokens")
    assert (lengths.options[-1], lengths.value) == ("1,024 tokens", 1024)
    assert "at most 1,024 tokens, so the length was lowered from 2,048" in page_text(app)


def test_a_pattern_of_two_blocks_is_called_dense():
    app = open_app("mistakes", make(16, 8, window(1), causal=True))
    control(app, "fault_unnormalised").set_value(True).run()
    assert "dense at this length" in shown_text(app.info)
    assert "Your pattern is dense at this length" in page_text(visit(app, "adaptive"))
    assert "The pattern is dense at this length" in page_text(visit(app, "train"))


def test_the_cost_of_choosing_is_measured_at_the_pattern_s_own_size_and_goes_stale():
    app = open_app("adaptive", make(1024, 32, window(1), causal=True))
    text = page_text(checked(app.button(key="measure_choice").click().run()))
    assert "1,024 tokens, in blocks of 32, causal, and up to 4 blocks per row" in text
    assert "Stale" not in text
    assert "describe different patterns" not in text
    assert "Stale" in page_text(control(app, "per_row").set_value(5).run())


def test_the_times_and_the_mass_kept_name_their_shares_of_blocks_if_these_differ():
    app = open_app("adaptive", make(1024, 16, window(1), causal=True))
    text = page_text(checked(app.button(key="measure_choice").click().run()))
    # Four blocks per row are 250 of 2,080 blocks in 64 rows, and 122 of 528 in 32 rows.
    assert "are for **12.0%** of dense attention's blocks" in text
    assert "above is for **23.1%**" in text


def test_adaptive_says_when_a_row_has_no_room_to_choose():
    app = open_app("adaptive")
    assert "left to choose" not in page_text(app)
    assert "no room for a sink" in page_text(control(app, "per_row").set_value(1).run())
    assert "fill the row" in page_text(control(app, "per_row").set_value(2).run())


def test_an_adaptive_pattern_becomes_the_visitor_s_own():
    app = open_app("adaptive")
    control(app, "method").select_index(3).run()
    assert "sorted by group" in page_text(app)
    app.button(key="open_adaptive").click().run()
    pattern = app.session_state.history.current
    assert (bsviz.work(pattern).active_blocks, len(pattern.metadata["token_order"])) == (122, 512)
