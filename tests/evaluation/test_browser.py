"""The report's first screen, in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from support.weeks import messages, write_csv
from support.workspaces import change_params, run_stages

# A frame gives a width that a window is too wide for.
PAGE = """<iframe width="{width}" height="800" srcdoc="{report}" onload='
const page = this.contentDocument, box = (node) => node.getBoundingClientRect();
const all = (selector) => [...page.querySelectorAll(selector)].filter((node) => node.checkVisibility());
document.body.append("@@" + JSON.stringify({{
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  first: all("h1, p, .item").filter((node) => box(node).bottom <= 800).map((node) => node.innerText).join(" "),
  mistake: box(all(".mistake")[0]).top,
  answers: Math.max(...all(".mistake b").map((node) => box(node).right)),
}}) + "@@")'></iframe>"""


def test_the_verdict_and_the_mistakes_are_in_sight_on_a_phone_and_a_desktop(encoded, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    rows = [
        row | {"text": row["text"] + " x" * 40 + "y" * 90 * (n % 2), "team": "billing"}
        for n, row in enumerate(messages(30, start=8000))
    ]
    write_csv(encoded.root / "test.csv", rows)
    change_params(encoded, data={"test": "test.csv"}, gate={"min_accuracy": 0.9, "against_champion": False})
    run_stages(encoded)
    report = html.escape((encoded.out / "report.html").read_text())
    (tmp_path / "page.html").write_text("".join(PAGE.format(width=width, report=report) for width in (390, 1200)))
    switches = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "dump-dom",
    ]
    switches += [f"user-data-dir={tmp_path}/profile", *["no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        [chromium, *(f"--{switch}" for switch in switches), (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    screens = [json.loads(html.unescape(found)) for found in re.findall(r'@@(\{"overflow.*?)@@', shown.stdout)]
    for width, screen in zip((390, 1200), sorted(screens, key=lambda screen: screen["answers"]), strict=True):
        assert all(words in screen["first"] for words in ("Rejected", "without a person", "deciderflow status"))
        assert (screen["overflow"], screen["answers"] <= width, screen["mistake"] < 1200) == (0, True, True)
