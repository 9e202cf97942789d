"""A real Chromium, and what every page must pass in it. Import the fixture where it is used."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)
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


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, or on a request to another host."""
    with browser.new_context() as context:
        yield (opened := watched(context))
        assert opened.faults == []


def watched(context):
    page = context.new_page()
    page.faults = []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("dialog", lambda dialog: page.faults.append(dialog))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1") or page.faults.append(sent.url))
    return page


def message_on(page):
    return page.locator("#desk .message").inner_text().strip()


def press_option(page, name):
    """With its one key."""
    button = '[data-act="none"]' if name == "(none)" else f'[value="{name}"]'
    page.keyboard.press(page.locator(f"#desk section:visible {button}").get_attribute("data-key").split()[0])
