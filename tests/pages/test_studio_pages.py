import numpy as np
import pytest
import torch

import bsviz
from app_test import checked, control, metrics, open_app, page_text, shown_text, visit
from bsviz.formats import links, read
from bsviz.formats.reading import Request
from bsviz.pattern import PRESETS
from specs import make, window

PAINTED = make(512, 64, window(0), add_blocks=[[7, 0]], name="**Mine**")


def test_the_gallery_opens_a_preset_and_undo_brings_the_painting_back():
    app = open_app("gallery", PAINTED)
    assert all(found.idea in page_text(app) for found in PRESETS.values())
    app.button(key="open_butterfly").click().run()
    assert metrics(app)["Diameter"] == "6"
    assert "Undo in the sidebar brings it back" in shown_text(app.info)
    app.button(key="undo").click().run()
    assert app.session_state.history.current == PAINTED


def test_a_shorter_length_says_what_it_dropped():
    app = open_app(pattern=PAINTED)
    control(app, "seq_len").set_value(256).run()
    assert "1 of the painted blocks lay past the new end" in shown_text(app.info)


def test_compare_holds_four_and_shows_their_difference_and_times():
    app = open_app("compare", PAINTED)
    for radius in (1, 2, 3, 4):
        app.button(key="pin").click().run()
        control(app, "rule_0_window_radius").set_value(radius).run()
    assert checked(app).button(key="pin").disabled
    assert (
        "They share **36,864** token pairs. Only A allows **0**, and only B **57,344**"
        in page_text(app)
    )
    assert r"**A** \*\*Mine\*\*" in [each.value for each in app.markdown]
    for letter in "CD":
        app.button(key=f"unpin_{letter}").click().run()
    app.toggle(key="compare_times").set_value(True).run()
    app.button(key="measure_pins").click().run()
    table = checked(app).table[0].value.set_index("Metric")
    assert table.loc["Active blocks"].tolist() == ["9", "23"]
    label = "Measured time" if torch.cuda.is_available() else "CPU time"
    assert all(time.endswith(" ms") for time in table.loc[label])


def test_pins_of_different_lengths_are_compared_where_both_have_tokens():
    app = open_app("compare", make(512, 64, window(0)))
    app.button(key="pin").click().run()
    control(app, "seq_len").set_value(128).run()
    control(app, "rule_0_window_radius").set_value(1).run()
    assert "B has 128 tokens, and A has 512" in page_text(app.button(key="pin").click().run())
    control(app, "compare_start").set_value(True).run()
    assert "**8,192** token pairs among the first 128 tokens" in page_text(app)


def test_a_link_restores_the_pattern_and_a_broken_one_changes_nothing():
    code = open_app("export", PAINTED).code[0].value.partition("?pattern=")[2]
    assert open_app(query={links.PARAMETER: code}).session_state.history.current == PAINTED
    app = open_app(pattern=PAINTED, query={links.PARAMETER: code[:-20]})
    assert "cut off" in shown_text(app.error)
    assert app.session_state.history.current == PAINTED


def test_the_file_is_offered_when_a_link_would_be_too_long():
    noisy = bsviz.Pattern.from_mask(np.random.default_rng(0).random((300, 300)) < 0.5, 4)
    assert "Send the file instead" in page_text(visit(open_app(pattern=noisy), "export"))


@pytest.mark.parametrize(
    "config",
    [
        b'{"horizontal_global_attention": true}',
        b'{"mode": "variable", "local_window_blocks": [2, 4]}',
    ],
)
def test_a_deepspeed_pattern_follows_its_config_to_another_length(config):
    short, long = (read(config, "ds.json", Request({"seq_len": n})).pattern() for n in (160, 512))
    app = open_app(pattern=short)
    control(app, "seq_len").set_value(512).run()
    assert app.session_state.history.current == long
