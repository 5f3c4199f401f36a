from playwright.sync_api import expect

import bsviz
from browsing import block_position, downloaded_spec, go_to, metric, open_painter, upload

DIAGONAL = bsviz.preset("diagonal", seq_len=1024)


def test_paint_undo_and_share(page, address):
    open_painter(page, address, DIAGONAL)
    active, tools = metric(page, "Active blocks"), page.locator(".tools")
    page.mouse.click(*block_position(page, 2, 5, 16))
    expect(active).to_have_text("17")
    expect(page.locator(".status")).to_have_text(
        "Block (2, 5): queries 128–191, keys 320–383. Added by you."
    )
    assert downloaded_spec(page)["add_blocks"] == [[2, 5]]
    page.mouse.click(*block_position(page, 2, 5, 16))
    expect(active).to_have_text("16")
    assert downloaded_spec(page) == DIAGONAL.to_dict()

    page.mouse.move(*block_position(page, 3, 3, 16))
    expect(page.locator(".status")).to_contain_text("Allowed by rule #0 window")
    page.mouse.move(*block_position(page, 15, 0, 16))
    page.mouse.down()
    page.mouse.move(*block_position(page, 15, 9, 16))
    page.mouse.up()
    expect(active).to_have_text("26")
    for button, count in (("Undo", "16"), ("Redo", "26"), ("Clear painting", "16"), ("Undo", "26")):
        tools.get_by_role("button", name=button).click()
        expect(active).to_have_text(count)

    go_to(page, "Export", menu="Patterns")
    page.goto(page.get_by_test_id("stCode").first.inner_text().strip())
    expect(metric(page, "Active blocks")).to_have_text("26")
    assert downloaded_spec(page)["add_blocks"] == [[15, key] for key in range(10)]


def test_the_keyboard_paints_and_a_burst_loses_nothing(page, address):
    open_painter(page, address, DIAGONAL)
    page.locator("canvas[role=application]").focus()
    for key in ("Space", "Shift+ArrowDown", "ArrowRight", "Enter", "Control+z", "Control+y"):
        page.keyboard.press(key)
    expect(metric(page, "Active blocks")).to_have_text("14")
    blocks = [(query, key) for query in range(10, 16) for key in range(10)]
    for position in [block_position(page, *block, 16) for block in blocks]:
        page.mouse.click(*position)
    page.keyboard.press("Control+z")
    page.locator("canvas[data-pending='0']").wait_for()
    spec = downloaded_spec(page)
    assert spec["remove_blocks"] == [[0, 0], [1, 1]]
    assert spec["add_blocks"] == [list(block) for block in blocks[:-1]]

    upload(page, "MASK.CSV", "1;0\r\nTRUE;1\r\n".encode("utf-16"))
    expect(metric(page, "Active blocks")).to_have_text("3")
    upload(page, "ds.json", b'{"mode": "fixed"}')
    expect(metric(page, "Active blocks")).to_have_text("40")
