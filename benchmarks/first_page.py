"""Times a fresh server's first page in a fresh Chromium: python benchmarks/first_page.py"""

import os
import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from serving import serving

RUNS = 5
MILESTONES = {"figures": "[data-testid=stMetricValue]", "heatmap": ".st-key-heatmap *"}
# Runs before the page's own scripts, and notes the frame in which each milestone appears.
WATCH = """milestones => {
  window.drawn = {};
  const isDrawn = (node) => node.dataset.testid === "stMetricValue"
    || node.shadowRoot?.querySelector("img")?.naturalWidth;
  const check = () => {
    for (const [name, selector] of Object.entries(milestones))
      if (!(name in drawn) && [...document.querySelectorAll(selector)].some(isDrawn))
        drawn[name] = performance.now();
    requestAnimationFrame(check);
  };
  check();
}"""

if __name__ == "__main__":
    runs = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
            args=["--disable-background-networking"],
        )
        for _ in range(RUNS):
            with serving() as address, browser.new_context() as context:
                page = context.new_page()
                page.add_init_script(f"({WATCH})({MILESTONES})")
                page.goto(address)
                page.wait_for_function("'heatmap' in drawn", polling=500)
                runs.append(page.evaluate("drawn"))
    for name in MILESTONES:
        seconds = [run[name] / 1000 for run in runs]
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
