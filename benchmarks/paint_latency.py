"""Times a stroke in Chromium, from the pointer's release to the changed count of active blocks.

Start the app, then: python benchmarks/paint_latency.py http://127.0.0.1:8501
"""

import os
import shutil
import sys

import numpy as np
from playwright.sync_api import Page, sync_playwright

import bsviz
from bsviz.formats import links

STROKES = 25
# Resolves at the first frame in which the counts differ.
WATCH = """() => {
  const figure = () => document.querySelectorAll("[data-testid=stMetricValue]")[2].textContent
    + document.querySelector("[data-testid=stMetricValue]").textContent;
  const before = figure();
  window.latency = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const check = () => figure() === before
      ? requestAnimationFrame(check) : resolve(performance.now() - timeStamp);
    check();
  }, { once: true, capture: true }));
}"""


def latencies(page: Page, address: str, pattern: bsviz.Pattern) -> list[float]:
    page.goto(f"{address}/paint?{links.PARAMETER}={links.encode(pattern)}")
    canvas = page.locator("canvas[data-pending='0']")
    canvas.wait_for()
    page.wait_for_timeout(2000)
    box, found = canvas.bounding_box(), []
    for stroke in range(STROKES):
        y = box["y"] + box["height"] * (0.45 + 0.02 * stroke)
        page.mouse.move(box["x"] + 0.1 * box["width"], y)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.3 * box["width"], y)
        page.evaluate(WATCH)
        page.mouse.up()
        found.append(page.evaluate("window.latency"))
        page.wait_for_timeout(300)
    return found


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
            args=["--disable-background-networking"],
        )
        for name in ("window-stripes-globals", "bigbird"):
            for side in (64, 128, 1024):
                with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
                    times = latencies(
                        context.new_page(), sys.argv[1], bsviz.preset(name, 64 * side)
                    )
                median, high = np.percentile(times, [50, 90])
                print(
                    f"{name}, {side}² blocks: median {median:.0f} ms, 90th percentile {high:.0f} ms"
                )
