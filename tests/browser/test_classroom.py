import numpy as np
from playwright.sync_api import expect

import bsviz
from browsing import enter, expect_value, go_to, metric, settle, upload
from bsviz.formats import exports, links
from serving import paused_workers


def test_a_learner_predicts_steps_by_key_and_opens_the_pattern(page, address):
    elsewhere = []
    page.on(
        "request",
        lambda request: (
            request.url.startswith((address, "data:", "blob:")) or elsewhere.append(request.url)
        ),
    )
    page.goto(f"{address}/learn?lesson=hops&step=2")
    expect(page.get_by_text("What is the diameter now?")).to_be_visible()
    expect(page.get_by_text("One hop into the global block")).to_have_count(0)
    page.locator("[class*=st-key-choice_2] button").click()
    expect(page.get_by_text("Not quite. The answer: 2.")).to_be_visible()
    settle(page)
    page.keyboard.press("ArrowRight")
    expect(page.get_by_text("What is the diameter with the global block?")).to_be_visible()
    settle(page)
    assert "lesson=hops&step=3" in page.url
    page.get_by_role("button", name="Open this pattern in Design").click()
    expect(metric(page, "Diameter")).to_have_text("6")
    assert elsewhere == []


def test_a_reload_keeps_the_pattern_on_any_page_and_back_leaves_the_page(page, address):
    page.goto(address)
    expect(metric(page, "Diameter")).to_have_text("4")
    go_to(page, "Reach")
    for radius in (5, 7):
        enter(page, "Radius", radius)
    go_to(page, "Cost", menu="Performance")
    page.reload()
    expect_value(page.get_by_label("Radius", exact=True), "7")
    settle(page)
    enter(page, "Radius", 2)
    page.go_back()
    expect(page.get_by_role("heading", name="Reach", exact=True)).to_be_visible()


def test_a_reload_keeps_a_pattern_that_is_too_large_for_a_link(page, address):
    mask = np.random.default_rng(0).random((300, 300)) < 0.5
    page.goto(address)
    upload(page, "mask.npy", exports.as_npy(mask))
    expect(metric(page, "Active blocks")).to_have_text(f"{mask.sum():,}")
    settle(page)
    page.reload()
    expect(metric(page, "Active blocks")).to_have_text(f"{mask.sum():,}")


def test_a_second_visitor_sees_the_queue_and_both_can_cancel(page, address, browser):
    with browser.new_context() as other:
        second = other.new_page()
        for visitor, tokens in ((page, 2**13), (second, 2**12)):
            visitor.goto(
                f"{address}/kernel?pattern={links.encode(bsviz.preset('dense', tokens, 128))}"
            )
            expect(metric(visitor, "Predicted time")).to_be_visible()
        with paused_workers():
            for visitor, text in ((page, "Cancel"), (second, "behind 1 job")):
                visitor.get_by_role("button", name="Run").click()
                expect(visitor.get_by_text(text)).to_be_visible()
            for visitor in (second, page):
                visitor.get_by_role("button", name="Cancel").click()
                expect(visitor.get_by_text("The job was cancelled.")).to_be_visible()


def test_a_click_on_the_frontier_opens_that_pattern(page, address):
    page.goto(f"{address}/find?pattern={links.encode(bsviz.preset('tridiagonal', 128, 8))}")
    page.get_by_role("button", name="Search").click()
    point = page.locator(".st-key-frontier .trace").nth(1).locator(".point").first
    expect(point).to_be_visible()
    settle(page)
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    expect(page.locator(".hovertext")).to_contain_text("16 blocks")
    page.mouse.down()
    page.mouse.up()
    expect(metric(page, "Active blocks")).to_have_text("16")


def test_a_receptive_field_plays_to_its_end(page, address):
    page.goto(f"{address}/reach")
    page.get_by_text("Receptive field").click()
    expect(page.get_by_text("After 1 layer:")).to_be_visible()
    settle(page)
    page.get_by_text("Play").click()
    expect(page.get_by_text("After 4 layers: 4,095 of 4,095 other tokens")).to_be_visible()
