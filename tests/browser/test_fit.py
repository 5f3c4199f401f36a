"""What must be in view on a laptop without scrolling."""

from playwright.sync_api import expect

import bsviz
from browsing import settle
from bsviz.formats import links


def test_a_mistakes_switch_shows_its_effect_in_view(page, address):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(f"{address}/mistakes")
    effect = page.locator(".st-key-bug_effect")
    expect(effect).to_contain_text("Switch on a bug")
    switch = page.get_by_text("Zero after a dense softmax")
    switch.click()
    expect(effect).to_contain_text("but with the bugs it is")
    settle(page)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollTop") == 0
    for element in (switch, effect, page.locator(".row-table")):
        expect(element).to_be_in_viewport(ratio=0.99, timeout=5000)


def test_the_run_button_stays_beside_the_kernel_s_settings(page, address):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(f"{address}/kernel")
    button, batch = page.locator(".st-key-run button"), page.get_by_label("Batch", exact=True)
    page.wait_for_function(
        "([button, box]) => button.getBoundingClientRect().top < box.getBoundingClientRect().bottom",
        arg=[button.element_handle(), batch.element_handle()],
    )


def test_the_tables_of_find_show_their_last_column(page, address):
    page.set_viewport_size({"width": 1280, "height": 768})
    page.goto(f"{address}/find?pattern={links.encode(bsviz.preset('logsparse', 128, 8))}")
    page.get_by_role("button", name="Search").click()
    scrollers = page.get_by_test_id("stDataFrame").locator(".dvn-scroller")
    expect(scrollers).to_have_count(2)
    settle(page)
    for table in page.get_by_test_id("stDataFrame").all():
        expect(table.get_by_role("columnheader", include_hidden=True).last).to_have_text("Diameter")
    hidden = scrollers.evaluate_all("all => all.map(each => each.scrollWidth - each.clientWidth)")
    assert hidden == [0, 0]


def test_a_step_leads_to_its_figure_and_the_next_step_starts_at_its_top(page, address):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(f"{address}/learn?lesson=hops&step=1")
    page.get_by_role("button", name="7", exact=True).click()
    page.get_by_text("▶ Play").wait_for()
    settle(page)
    page.get_by_role("link", name="See the figure").click()
    next_step = page.get_by_role("button", name="Next")
    for element in (page.get_by_text("▶ Play"), next_step):
        expect(element).to_be_in_viewport(ratio=0.99)
    next_step.click()
    expect(page.get_by_role("heading", name="A global block")).to_be_visible()
    expect(page.get_by_test_id("stMain")).to_have_js_property("scrollTop", 0)
