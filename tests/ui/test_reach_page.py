from app_test import metrics, open_app, page_text
from specs import make, window


def test_the_slider_shows_how_many_pairs_are_joined():
    app = open_app("reach", make(4, 1, window(1)))
    assert metrics(app) == {"Diameter": "3", "Mean hops": "1.67", "Unreachable pairs": "0"}
    app.slider[0].set_value(1).run()
    assert "After **1 layer**, **50.0%**" in page_text(app)


def test_unreachable_pairs_have_no_diameter():
    found = metrics(open_app("reach", make(128, 64, window(0))))
    assert (found["Diameter"], found["Unreachable pairs"]) == ("∞", "8,192")


def test_a_lower_bound_is_labelled():
    app = open_app("reach", make(16_384, 64, window(64, "tokens")))
    assert metrics(app) == {"Diameter": "≥ 255", "Mean hops": "–", "Unreachable pairs": "–"}
    assert "lower bounds" in page_text(app)
