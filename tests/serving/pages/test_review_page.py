"""The review page, in Chromium."""

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from deciderflow.api import Workspace
from deciderflow.feedback.tables import checks, decisions, labels
from support.browser import assert_usable, browser, message_on, page, press_option, watched  # noqa: F401
from support.commands import eventually
from support.helpdesk import team_of, traffic
from support.servers import predicted, reviewing, stored
from support.weeks import WORDS, encoder_week, messages, write_csv
from support.workspaces import change_params, run_stages

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> {{ 7 * 7 }}\nمرحبا بالعالم " + "long" * 300  # noqa: RUF001


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("deciderflow.serving.review.PATIENCE_SECONDS", 60)


def given(workspace):
    rows = select(decisions.c.record, labels.c.label).join(labels, labels.c.decision == decisions.c.number)
    return {record.strip('"'): label for record, label in stored(workspace, rows)}


def test_a_key_labels_and_no_label_is_lost_to_a_reload_a_dead_line_or_a_restart(encoded, page):
    change_params(encoded, live={"check_rate": 0.3})
    pressed = {}

    def label():
        press_option(page, team := team_of(text := message_on(page)))
        pressed[text] = team
        return text

    with reviewing(encoded) as client:
        port = client.base_url.port
        page.goto(f"{client.base_url}/review")
        expect(page.get_by_text("No messages have arrived yet")).to_be_visible()
        predicted(client, *set(traffic(80, list(WORDS), 0).values()))
        first = message_on(page)
        assert_usable(page)
        page.keyboard.press("0")
        expect(page.locator("#saved")).to_have_text("1 saved")
        assert given(encoded) == {first: "(none)"}
        page.keyboard.press("u")
        expect(page.locator("#saved")).to_have_text("0 saved")
        assert (label(), message_on(page) == first) == (first, False)
        expect(page.locator("#cost")).to_contain_text("counts as the model's mistake")
        page.keyboard.press("s")
        eventually(lambda: stored(encoded, select(checks).where(~checks.c.open, checks.c.label.is_(None))))
        colleague = watched(page.context.browser.new_context())
        colleague.goto(page.url)
        theirs = message_on(colleague)
        page.context.set_offline(True)
        assert len({label(), label(), theirs}) == 3  # the next message needs no server
        expect(page.locator("#saved")).to_have_text("1 saved, 2 not saved yet, and kept in this browser")
        colleague.context.close()
        page.goto("about:blank")
        page.context.set_offline(False)
        page.goto(f"{client.base_url}/review")
        eventually(lambda: given(encoded) == pressed)
        message_on(page)
    label()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    with reviewing(encoded, port=port):
        expect(page.locator("#saved")).to_have_text("1 saved")
        assert given(encoded) == pressed and len(pressed) == 4


def test_every_type_of_question_a_long_list_a_new_option_and_hostile_text(tmp_path, encoder_base, page):
    rows = [
        row
        | {"topic": f"topic {'abcdefghijk'[n % 11]}{'pqrstuv'[n % 7]}", "refund": ["no", "yes"][n % 2]}
        | {"stars": 1 + n % 3, "tags": ["red", "red,blue", "green"][n % 3]}
        for n, row in enumerate(messages(240))
    ]
    workspace = Workspace(encoder_week(tmp_path, encoder_base).root)
    write_csv(tmp_path / "data/week1.csv", rows)
    types = {"topic": "choice", "refund": "noul", "stars": "score", "tags": "multilabel", "team": "choice"}
    change_params(
        workspace, data={"questions": {name: {"type": kind, "instructions": "Which?"} for name, kind in types.items()}}
    )
    change_params(workspace, gate={"against_baselines": False}, evaluate={"baseline_records": 0})
    run_stages(workspace)
    with reviewing(workspace) as client:
        predicted(client, *[{"text": HOSTILE, "<i>shop</i>": "<u>north</u>"}] * 15)
        page.goto(f"{client.base_url}/review")
        assert message_on(page) == HOSTILE
        expect(page.locator(".other")).to_have_text("<i>shop</i><u>north</u>")
        assert page.locator("section:visible .options button").count() > 70
        assert_usable(page)
        page.keyboard.type("ic k")
        page.keyboard.type("s\n")
        page.keyboard.type("y3")
        for name in ("red", "green"):
            press_option(page, name)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Propose a new option").click()
        page.keyboard.type("<b>legal</b>\n")
        expect(page.locator("#saved")).to_have_text("1 saved")
        wanted = {"topic": "topic ks", "refund": "true", "stars": "3", "team": "(none)"}
        wanted |= {"tags/red": "true", "tags/green": "true", "tags/blue": "false"}
        assert dict(stored(workspace, select(labels.c.question, labels.c.label))) == wanted
        page.goto(str(client.base_url))
        assert_usable(page)
        page.get_by_role("button", name="Accept").click()
        expect(page.get_by_role("button", name="Accept")).to_have_count(0)
        assert dict(stored(workspace, select(labels.c.question, labels.c.label))) == wanted | {"team": "<b>legal</b>"}
        page.goto(f"{client.base_url}/review")
        expect(page.locator('[data-question="team"] .options button').last).to_contain_text("<b>legal</b>")
        page.goto(f"{client.base_url}/decisions")
        assert_usable(page)
