"""The first page, the decisions and /try, in Chromium."""

import re
from functools import partial

from playwright.sync_api import expect
from sqlalchemy import select

from deciderflow.api import load
from deciderflow.feedback.tables import labels
from deciderflow.monitoring.status import fixed_status
from deciderflow.serving.server.champion import Served
from support.browser import assert_usable, browser, page  # noqa: F401
from support.helpdesk import team_of, traffic
from support.servers import predicted, reviewing, running, stored
from support.weeks import WORDS
from support.workspaces import change_params

TEXT = "7 invoice invoice invoice"


def clears(client):
    return predicted(client, TEXT)["predictions"][0]["team"]["clears"]


def test_without_review_the_owner_sees_the_certificate_pauses_rolls_back_and_tries(encoded, page):
    with running(Served(load(encoded.root), encoded, partial(fixed_status, encoded))) as client:
        assert clears(client)
        page.goto(str(client.base_url))
        expect(page.locator(".lead")).to_contain_text(re.compile(r"\d+% of decisions need no person"))
        page.get_by_label("seconds for one").fill("7200")
        expect(page.locator("#worth")).to_contain_text(re.compile(r"1 decision saved\s*2 hours"))
        page.get_by_role("button", name="Pause").click()
        expect(page.locator(".lead")).to_contain_text("the owner paused it")
        assert not (clears(client) or load(encoded.root).predict([TEXT])[0]["team"].clears)
        page.get_by_role("button", name="Resume").first.click()
        expect(page.locator(".badge")).to_have_text("Certified")
        assert clears(client)
        page.get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("status")).to_contain_text("v1 is in use", timeout=240_000)
        assert encoded.status().champion == "v1"
        page.get_by_role("link", name="Try").click()
        page.get_by_label("Message").fill("the <b>zebra</b> parcel")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("#answer h2").first).to_have_text("team: shipping")
        assert "parcel" in page.locator("mark").all_inner_texts()
        expect(page.locator("#answer .item").first).to_contain_text(re.compile(r"parcel parcel\s*team: shipping"))
        assert_usable(page)
        page.goto(f"{client.base_url}/docs")
        expect(page.get_by_role("heading", name="POST /v1/predict")).to_be_visible()
        assert_usable(page)


def test_under_review_a_decision_is_found_explained_and_corrected_and_a_withdrawal_is_told(encoded, page, monkeypatch):
    monkeypatch.setattr("deciderflow.serving.review.PATIENCE_SECONDS", 60)
    monkeypatch.setattr("deciderflow.monitoring.upkeep.has_news", lambda review: False)  # spares a process
    change_params(encoded, live={"check_rate": 0.3})
    texts = traffic(90, list(WORDS), 0)
    with reviewing(encoded, "sesame") as client:
        client.headers["authorization"] = "Bearer sesame"
        client.post("/v1/predict", json={"records": [*texts.values()], "ids": [*texts]}).raise_for_status()
        page.goto(str(client.base_url))
        assert_usable(page)
        page.get_by_label("key").fill("sesame")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Decisions").click()
        page.get_by_label("Answer").select_option("shipping")
        page.get_by_label("Cleared").select_option("yes")
        page.get_by_role("button", name="Search").click()
        page.wait_for_url(re.compile("cleared=yes"))
        assert set(map(team_of, page.locator(".item a").all_inner_texts())) == {"shipping"}
        page.locator(".item a").first.click()
        expect(page.get_by_text("Clears: no person needed")).to_be_visible()
        page.get_by_label("team").select_option("billing")
        page.get_by_role("button", name="Save the correction").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")
        assert stored(encoded, select(labels.c.label, labels.c.author, labels.c.blind)) == [("billing", "owner", False)]
        assert_usable(page)
        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".badge").first).to_have_text("Certified")
        drawn = client.get("/v1/checks?limit=100").json()["checks"]
        client.post(
            "/v1/labels",
            json={"labels": [{"id": own["id"], "answers": {"team": "(none)"}, "blind": True} for own in drawn]},
        )
        expect(page.locator(".lead")).to_contain_text("too many answers were found wrong")  # with no reload
        expect(page.get_by_label("What to do next")).to_contain_text("label the new messages, and then retrain")
        expect(page.locator("svg text.mark").first).to_have_text("v2 withdrawn")
        assert_usable(page)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
