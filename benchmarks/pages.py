"""Take the tutorial's path in Chromium against a real server, time the review page, and draw docs/overview.png.

python benchmarks/pages.py
"""

import csv
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from playwright.sync_api import Page, expect, sync_playwright

CHECKOUT = Path(__file__).parents[1]
FILES = [CHECKOUT / "data" / f"{name}.csv" for name in ("traffic", "more_traffic", "later_traffic", "test_tickets")]
COMMAND = [sys.executable, "-m", "deciderflow.cli"]
MINUTES = 60_000
# From each key to the frame that shows another message.
STOPWATCH = """window.waits = [];
addEventListener("keydown", (event) => {
  const shown = () => document.querySelector("#desk article"), before = shown();
  const done = () => waits.push(performance.now() - event.timeStamp);
  const look = () => (shown() && shown() !== before ? done() : requestAnimationFrame(look));
  requestAnimationFrame(look);
}, true);"""


def rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def label_checks(page: Page, title: str) -> None:
    """Three a second, until no check is left."""
    teams = {row["text"]: row["team"] for path in FILES for row in rows(path)}
    page.get_by_role("link", name="Start labelling").click()
    while page.locator("#desk .badge").inner_text() == "Check" or page.locator(".goal").count():
        team = teams[page.locator("#desk .message").inner_text().strip()]
        page.keyboard.press(page.locator(f'[value="{team}"], [data-act="none"]').first.get_attribute("data-key") or "")
        page.wait_for_timeout(333)
    waits = page.evaluate("waits")
    print(f"{title}: {len(waits)} keys, median {statistics.median(waits):.0f} ms, slowest {max(waits):.0f} ms")
    page.get_by_role("link", name="Overview").click()


def take_the_path(page: Page, url: str) -> None:
    def send(path: Path) -> None:
        body = {"records": [row["text"] for row in rows(path)]}
        httpx.post(f"{url}/v1/predict", json=body, trust_env=False, timeout=120).raise_for_status()

    send(FILES[0])
    send(FILES[1])
    page.goto(url)
    label_checks(page, "To the first certificate")
    page.get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("heading", name="The challenger, v2")).to_be_visible(timeout=10 * MINUTES)
    label_checks(page, "To the challenger's")
    expect(page.get_by_text("v2 is in use").first).to_be_visible(timeout=5 * MINUTES)
    send(FILES[2])
    send(FILES[3])
    page.reload()
    label_checks(page, "The checks of later messages")
    expect(page.locator("#topics")).not_to_contain_text("Comparing", timeout=5 * MINUTES)
    page.screenshot(path=CHECKOUT / "docs/overview.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        data = ["--data", str(CHECKOUT / "data/tickets.csv"), "--state", "text", "--label", "team", "--kind", "encoder"]
        for words in (["init", ".", *data], ["run"]):
            subprocess.run([*COMMAND, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        serve = [*COMMAND, "serve", "--review", "--port", "0"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(found[0] for line in server.stdout or () if (found := re.search(r"http://[\d.]+:\d+", line)))
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1100, "height": 770})
                page.add_init_script(STOPWATCH)
                take_the_path(page, url)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
