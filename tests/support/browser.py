"""A real Chromium, and what every page must pass in it. Import the fixture where it is used."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 800}
CLIPPED = """[document.documentElement, ...document.querySelectorAll(".scroll:not([tabindex])")]
  .filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.innerText.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


def assert_usable(page):
    """On a phone in the dark, and on a desktop in the light: nothing is cut off, and axe finds nothing."""
    for size, scheme in ((PHONE, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(CLIPPED) == []
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()
