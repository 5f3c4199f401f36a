"""Messages, progress and files reach the visitor wherever they are looking."""

import numpy as np
from playwright.sync_api import expect

import bsviz
from browsing import enter, expect_value, open_painter, settle
from bsviz.formats import links
from serving import paused_workers

SCROLL_DOWN = "document.querySelector('[data-testid=stMain]').scrollTo(0, 99999)"


def test_a_refusal_and_the_stale_mark_are_in_view_on_a_scrolled_page(page, address):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(f"{address}/kernel?pattern={links.encode(bsviz.preset('tridiagonal', 128))}")
    page.get_by_role("button", name="Run").click()
    page.get_by_role("heading", name="What does the pattern change?").wait_for()
    settle(page)
    page.evaluate(SCROLL_DOWN)
    enter(page, "Radius", 0)
    enter(page, "Tokens", 0)
    expect(page.get_by_role("heading", name="Kernel", exact=True)).not_to_be_in_viewport()
    expect(page.get_by_text("Tokens must be at least 1")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Stale:")).to_be_in_viewport(ratio=1)


def test_a_slow_link_shows_the_sidebar_at_once_and_can_be_cancelled(page, address):
    rules = [{"type": "random", "per_row": 2000, "seed": seed} for seed in range(8)]
    slow = bsviz.Pattern(seq_len=2**20, block_size=128, rules=rules)
    with paused_workers():
        page.goto(f"{address}/?pattern={links.encode(slow)}")
        expect_value(page.get_by_label("Per row", exact=True), "2000")
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("The job was cancelled.")).to_be_visible()
    expect(page.get_by_role("button", name="Try again")).to_be_visible()


def test_a_worker_makes_a_file_when_it_is_asked_for(page, address):
    pattern = bsviz.preset("bigbird", 2**16)
    page.goto(f"{address}/export?pattern={links.encode(pattern)}")
    with page.expect_download() as download:
        page.get_by_role("button", name=".npy").click()
    assert download.value.suggested_filename == "bigbird-blocks.npy"
    assert np.array_equal(np.load(download.value.path()), pattern.block_mask())


def test_the_canvas_s_undo_shows_in_the_sidebar(page, address):
    open_painter(page, address, bsviz.preset("tridiagonal", 1024))
    radius = page.get_by_label("Radius", exact=True)
    for value in (2, 5):
        enter(page, "Radius", value)
    page.locator(".tools").get_by_role("button", name="Undo").click()
    expect_value(radius, "2")
    settle(page)
    page.locator("[class*=window_radius] [data-testid=stNumberInputStepUp]").click()
    expect_value(radius, "3")
