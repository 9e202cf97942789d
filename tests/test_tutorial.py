"""The tutorial, with a real encoder and a real browser. Its commands run in this process, to spare imports."""

import random
import re
import shlex
import shutil
from pathlib import Path

from playwright.sync_api import expect
from typer.testing import CliRunner

from deciderflow.api import Workspace, load
from deciderflow.cli.main import app
from deciderflow.serving.pages.jobs import Job
from support import CHECKOUT
from support.browser import browser, message_on, page, press_option  # noqa: F401
from support.servers import predicted, reviewing
from support.sheets import sheet_rows
from support.workspaces import run_stages


def call(words):
    if words == ["run"]:  # test_readme.py runs this through Prefect and DVC
        run_stages(Workspace())
    elif words[0] != "drift":
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0


def run_here(job):
    try:
        for words in job.commands:
            call(words)
        job.status = 0
    finally:
        job.status = 1 if job.status is None else 0


def label_checks(page, teams):
    """Returns how many, once the page has no grant left to ask for."""
    page.get_by_role("link", name="Start labelling").click()
    count = 0
    while message_on(page) and page.locator(".goal").count():
        press_option(page, teams[message_on(page)])
        expect(page.locator("#saved")).to_have_text(f"{(count := count + 1)} saved")
        assert count < 200
    page.get_by_role("link", name="Overview").click()
    return count


def test_a_browser_alone_gets_a_certificate_and_a_retrained_champion(tmp_path, monkeypatch, page):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setattr("deciderflow.models.machine.bfloat16_wins", lambda: False)  # the same result on any CPU
    monkeypatch.setattr("deciderflow.feedback.decisions.chance", random.Random(0))
    monkeypatch.setattr(Job, "_run", run_here)
    text = (CHECKOUT / "docs/tutorial.md").read_text().replace("~/", f"{tmp_path}/")
    *lines, serve, curl = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    for command, *words in map(shlex.split, lines):
        {"cp": shutil.copy, "cd": monkeypatch.chdir, "deciderflow": lambda *words: call([*words])}[command](*words)
    assert serve == "deciderflow serve --review" and "/v1/predict" in curl
    teams = {
        row["text"]: row["team"] for name in ("traffic", "more_traffic") for row in sheet_rows(Path(f"{name}.csv"))
    }
    with reviewing(Workspace()) as client:
        page.goto(str(client.base_url))
        expect(page.locator(".lead")).to_contain_text("Nothing is automated yet")
        first = label_checks(page, teams)
        expect(page.locator(".lead")).to_contain_text(re.compile(r"[89]\d% of decisions need no person"))
        page.get_by_role("button", name="Retrain").click()
        expect(page.get_by_role("heading", name="The challenger, v2")).to_be_visible(timeout=300_000)
        expect(page.locator('[data-label="Checks so far"]')).not_to_have_text("0")
        assert predicted(client, "I was charged twice")["predictions"][0]["team"]["clears"]
        teams["I was charged twice"] = "billing"
        assert label_checks(page, teams) < first
        expect(page.get_by_text("v2 is in use").first).to_be_visible(timeout=120_000)
        expect(page.locator(".badge").first).to_have_text("Certified")
    assert load(".").folder.run != load(".", "v1").folder.run
