"""A visitor's work outlasts a reload and the server."""

import numpy as np
from playwright.sync_api import expect

import bsviz
from browsing import (
    block_position,
    downloaded_spec,
    enter,
    expect_value,
    go_to,
    metric,
    open_painter,
    settle,
    upload,
)
from bsviz.formats import exports, links
from serving import free_port, serving

STORED = "() => Object.keys(localStorage).filter((key) => key.startsWith('bsviz')).sort()"


def cards(page):
    return page.locator(".st-key-pin_cards img")


def pin(page, radius):
    # Without Enter, so that the edit and the click arrive together.
    page.get_by_label("Radius", exact=True).fill(str(radius))
    page.get_by_role("button", name="Pin the current pattern").click()
    expect(page.get_by_text(f"window (radius {radius})")).to_be_visible()
    settle(page)


def test_pins_survive_a_reload_follow_another_tab_and_go_one_at_a_time(page, address):
    page.goto(f"{address}/compare")
    for radius in (1, 2, 3):
        pin(page, radius)
    second = page.context.new_page()
    second.goto(f"{address}/compare")
    expect(cards(second)).to_have_count(3)
    pin(second, 4)
    second.close()
    expect(cards(page)).to_have_count(4)
    settle(page)

    page.locator(".st-key-unpin_B button").dblclick(delay=150)
    settle(page)
    expect(cards(page)).to_have_count(3)
    assert page.evaluate(STORED) == [f"bsviz.v1.pin.{letter}" for letter in "ACD"]
    page.locator(".st-key-repin_B button").click()
    expect(cards(page)).to_have_count(4)
    settle(page)
    page.reload()
    expect(page.get_by_text("window (radius 2)")).to_be_visible()


def test_guesses_and_solved_challenges_survive_and_a_given_solution_stays_given(page, address):
    page.goto(f"{address}/learn?lesson=hops&step=2")
    page.locator("[class*=st-key-choice_2] button").click()
    expect(page.get_by_text("Not quite. The answer: 2.")).to_be_visible()
    settle(page)
    page.reload()
    expect(page.get_by_text("Not quite. The answer: 2.")).to_be_visible()

    page.goto(f"{address}/challenges")
    page.locator("summary").filter(has_text="A hint").click()
    page.get_by_role("button", name="Load a solution").click()
    expect(page.get_by_text("This is the given solution")).to_be_visible()
    settle(page)
    page.reload()
    expect(page.get_by_text("This is the given solution")).to_be_visible()
    settle(page)
    assert not any("solved" in key for key in page.evaluate(STORED))

    rules = [{"type": "window", "radius": 0}, {"type": "global", "positions": [5]}]
    own = bsviz.Pattern(seq_len=4096, block_size=64, rules=rules)
    page.goto(f"{address}/challenges?pattern={links.encode(own)}")
    expect(page.get_by_text("Can you find an even better pattern?")).to_be_visible()
    page.wait_for_function("localStorage['bsviz.v1.solved.small-world']")
    page.goto(f"{address}/challenges")
    expect(page.get_by_text("You have solved 1 of 5")).to_be_visible()


def test_work_and_the_next_edit_survive_a_server_restart(page, browser, tmp_path):
    port, mask = free_port(), np.random.default_rng(0).random((300, 300)) < 0.5
    with serving(cwd=tmp_path, port=port) as address:
        page.goto(f"{address}/model")
        page.locator("summary").filter(has_text="The text").click()
        page.locator("textarea").fill("My own words.")
        go_to(page, "Stack", menu="Patterns")
        enter(page, "Model layers", 32)
        go_to(page, "Compare", menu="Patterns")
        pin(page, 7)
        painted = page.context.new_page()
        open_painter(painted, address, bsviz.preset("diagonal", 1024))
        for block in ((2, 5), (3, 7)):
            painted.mouse.click(*block_position(painted, *block, 16))
        painted.locator(".tools").get_by_role("button", name="Undo").click()
        painted.locator("canvas[data-pending='0']").wait_for()
        expect(metric(painted, "Active blocks")).to_have_text("17")
        large = page.context.new_page()
        large.goto(address)
        upload(large, "mask.npy", exports.as_npy(mask))
        expect(metric(large, "Active blocks")).to_have_text(f"{mask.sum():,}")
        settle(large)
        large_address = large.url
        large.close()
    radius = page.get_by_label("Radius", exact=True)
    expect(radius).to_be_disabled()
    with serving(cwd=tmp_path, port=port):
        expect(radius).to_be_enabled()
        enter(page, "Radius", 9)
        assert downloaded_spec(page)["rules"][0]["radius"] == 9
        expect_value(radius, "9")
        # The canvas's last action was Undo, and must not be applied again.
        assert downloaded_spec(painted)["add_blocks"] == [[2, 5]]
        painted.close()
        expect(page.get_by_text("window (radius 7)")).to_be_visible()
        go_to(page, "Stack", menu="Patterns")
        expect(page.get_by_text("The model: 32 layers")).to_be_visible()
        go_to(page, "Model", menu="Quality")
        expect_value(page.locator("textarea"), "My own words.")
        page.goto(large_address)
        expect(metric(page, "Active blocks")).to_have_text(f"{mask.sum():,}")


def test_unreadable_or_full_storage_costs_only_a_notice(page, address):
    good = links.encode(bsviz.preset("bigbird"))
    page.goto(f"{address}/_stcore/health")
    stored = {"pin.A": '"1.broken"', "pin.B": f'"{good}"', "solved.x": "{", "setting.heads": "[]"}
    page.evaluate(
        "(stored) => { for (const key in stored) localStorage[`bsviz.v1.${key}`] = stored[key]; }",
        stored,
    )
    page.goto(f"{address}/compare")
    expect(page.get_by_text("2 saved items in this browser could not be read")).to_be_visible()
    expect(cards(page)).to_have_count(1)
    settle(page)
    assert "bsviz.v1.unreadable.pin.A" in page.evaluate(STORED)

    page.evaluate("""() => {
      for (let size = 2 ** 22, count = 0; size >= 1; ) {
        try { localStorage[`filler${count++}`] = "x".repeat(size); } catch { size /= 2; }
      }
    }""")
    pin(page, 5)
    expect(page.get_by_text("This browser's storage is full")).to_be_visible()
    expect(cards(page)).to_have_count(2)


def test_blocked_storage_costs_only_a_notice(page, address):
    page.add_init_script("""const set = Storage.prototype.setItem;
      Storage.prototype.setItem = function (key, text) {
        if (key.startsWith("bsviz")) throw new DOMException("", "SecurityError");
        set.call(this, key, text);
      };""")
    page.goto(f"{address}/compare")
    pin(page, 5)
    expect(page.get_by_text("does not let the page store anything")).to_be_visible()
