"""Seeded random visits. After each step the sidebar, the picture, the address and the downloaded
file must all describe the pattern that a plain model of the visit expects.

BSVIZ_VISITS=20 runs twenty seeds.
"""

import base64
import io
import os
import random
import time
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest
from PIL import Image

import bsviz
from browsing import block_position, choose, downloaded_spec, go_to, settle
from bsviz.formats import links
from bsviz.pattern import editing
from bsviz.pattern.presets.naming import with_edit_mark

STEPS = 22
PRESETS = {"Tridiagonal": "tridiagonal", "Diagonal": "diagonal", "BigBird": "bigbird"}
PAINTED_BLOCKS = """(root) => Array.from(
  {length: root.painter.data.side ** 2}, (_, place) => root.painter.isOn(place))"""


class Visit:
    """Does each step in the browser, and in a list of patterns that stands for the undo history."""

    def __init__(self, page, address, seed):
        self.page, self.rng, self.title = page, random.Random(seed), "Design"
        self.patterns, self.at = [bsviz.preset("tridiagonal", 1024)], 0
        page.goto(f"{address}/?pattern={links.encode(self.pattern)}")
        self.open_name()

    @property
    def pattern(self):
        return self.patterns[self.at]

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def open_name(self):
        self.field("Radius").wait_for()
        settle(self.page)
        self.page.locator("summary").filter(has_text="Name and documents").click()
        self.field("Name").wait_for()
        settle(self.page)

    def expect(self, pattern):
        if pattern != self.pattern:
            self.patterns[self.at + 1 :] = [pattern]
            self.at += 1

    def type_in(self, label, value):
        """Half of the time, the next click is what makes the browser send the value."""
        self.field(label).fill(str(value))
        if self.rng.random() < 0.5:
            self.field(label).press("Enter")
        else:
            assert downloaded_spec(self.page) == self.pattern.to_dict()

    def radius(self):
        radius, (first, *rest) = self.rng.randrange(6), self.pattern.rules
        rules = [first.model_dump() | {"radius": radius}, *rest]
        self.expect(with_edit_mark(self.pattern.replace(rules=rules)))
        self.type_in("Radius", radius)

    def name(self):
        self.expect(self.pattern.replace(name=f"Mine {self.rng.randrange(99)}"))
        self.type_in("Name", self.pattern.name)

    def tokens(self):
        length = self.rng.choice([512, 1024, 1500])
        if length != self.pattern.seq_len:
            self.expect(with_edit_mark(editing.resize(self.pattern, length, 64)[0]))
        self.type_in("Tokens", length)

    def causal(self):
        self.expect(with_edit_mark(self.pattern.replace(causal=not self.pattern.causal)))
        self.page.get_by_text("Causal", exact=True).click()

    def preset(self):
        title = self.rng.choice(list(PRESETS))
        self.expect(bsviz.preset(PRESETS[title], self.pattern.seq_len))
        choose(self.page, "preset", title)

    def stroke(self):
        if self.title != "Paint":
            self.switch_page()
            self.check()
        block = tuple(self.rng.randrange(self.pattern.blocks) for _ in range(2))
        turns_on = not self.pattern.block_mask()[block]
        self.expect(with_edit_mark(editing.paint(self.pattern, [block], turns_on)))
        self.page.mouse.click(*block_position(self.page, *block, self.pattern.blocks))

    def step_through_history(self, label, direction):
        on_canvas = self.title == "Paint" and self.rng.random() < 0.7
        for _ in range(self.rng.choice([1, 1, 2])):
            if 0 <= self.at + direction < len(self.patterns):
                self.at += direction
                tools = self.page.locator(".tools" if on_canvas else "[data-testid=stSidebar]")
                tools.get_by_role("button", name=label).click()
                self.page.wait_for_timeout(250)

    def undo(self):
        self.step_through_history("Undo", -1)

    def redo(self):
        self.step_through_history("Redo", 1)

    def switch_page(self):
        self.title = "Paint" if self.title == "Design" else "Design"
        go_to(self.page, self.title)

    def reload(self):
        self.patterns, self.at = [self.pattern], 0
        self.page.reload()
        self.open_name()

    def picture(self):
        if self.title == "Paint":
            blocks = np.array(self.page.locator(".painter").evaluate(PAINTED_BLOCKS))
            return blocks.reshape(round(len(blocks) ** 0.5), -1)
        source = self.page.locator(".st-key-heatmap img").get_attribute("src")
        image = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        return np.array(image)[..., 3] > 64

    def on_screen(self):
        return {
            "sidebar": [self.field(label).input_value() for label in ("Tokens", "Radius", "Name")],
            "causal": self.page.locator("[class*=st-key-causal] input").is_checked(),
            "picture": self.picture().tolist(),
            "address": links.decode(parse_qs(urlparse(self.page.url).query)["pattern"][0]),
        }

    def check(self):
        pattern = self.pattern
        expected = {
            "sidebar": [str(pattern.seq_len), str(pattern.rules[0].radius), pattern.name],
            "causal": pattern.causal,
            "picture": pattern.block_mask().tolist(),
            "address": pattern,
        }
        deadline = time.monotonic() + 20
        settle(self.page)
        while (found := self.on_screen()) != expected and time.monotonic() < deadline:
            settle(self.page)
        assert found == expected
        # Last, since its rerun would bring a stale sidebar up to date.
        assert downloaded_spec(self.page) == pattern.to_dict()


KINDS = ["radius", "name", "tokens", "causal", "preset", "stroke", "undo", "redo", "switch_page"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("BSVIZ_VISITS", "1"))))
def test_the_sidebar_picture_address_and_file_agree_after_every_step(page, address, seed):
    visit = Visit(page, address, seed)
    steps = [*KINDS, "reload", "reload", *["radius", "stroke", "undo"] * 3]
    steps += visit.rng.choices(KINDS, k=STEPS - len(steps))
    visit.rng.shuffle(steps)
    for step in steps:
        print(step, end=" ")
        getattr(visit, step)()
        visit.check()
