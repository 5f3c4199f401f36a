import importlib.util
import os
import shutil

import pytest

from serving import serving

TIMEOUT_MS = 1000 * int(os.environ.get("BSVIZ_BROWSER_SECONDS", "90"))
# The headless shell is the fastest.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")

if not os.environ.get("CI") and importlib.util.find_spec("playwright") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def address(browser, tmp_path_factory):
    with serving(cwd=tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture
def cold_address(browser, tmp_path):
    with serving(cwd=tmp_path) as found:
        yield found


@pytest.fixture(scope="session")
def browser():
    names = (os.environ["CHROMIUM"],) if "CHROMIUM" in os.environ else BROWSERS
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH or in CHROMIUM")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path,
            args=[
                "--disable-background-networking",
                # Emulating a GPU in software takes more processor time than the pages themselves.
                "--disable-gpu",
                "--disable-software-rasterizer",
                # A page is closed before optimising its scripts would pay off.
                "--js-flags=--no-opt --no-maglev --min-semi-space-size=64",
            ],
        )


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1440, "height": 1100}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        opened = context.new_page()
        yield opened
        assert opened.get_by_test_id("stException").count() == 0
