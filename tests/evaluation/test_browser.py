"""The run's report and the audits', in Chromium."""

from support.browser import PHONE, assert_usable, browser  # noqa: F401
from support.sheets import fill, traffic
from support.weeks import messages, write_csv
from support.workspaces import change_params, run_stages

ON_FIRST_SCREEN = """[...document.querySelectorAll("h1, p, dl")]
  .filter((node) => node.getBoundingClientRect().bottom <= innerHeight).map((node) => node.innerText).join(" ")"""


def opened(browser, path):
    page = browser.new_page(viewport=PHONE)
    page.goto(path.as_uri())
    return page


def test_a_phone_shows_the_verdict_first_and_cuts_off_no_long_name(browser, encoded):
    long = [f"{letter * 70} שלום" for letter in "abcd"]
    rows = [row | {"team": long[n % 4]} for n, row in enumerate(messages(24, start=7000))]
    write_csv(encoded.root / "data/week3.csv", rows)
    rows = [row | {"text": row["text"] + " y" * 40 + "z" * 90} for row in messages(40, start=8000)]
    write_csv(encoded.root / "test.csv", [row | {"team": [*long, row["team"]][n % 5]} for n, row in enumerate(rows)])
    change_params(encoded, data={"test": "test.csv"}, gate={"min_accuracy": 0.9, "against_champion": False})
    run_stages(encoded)
    page = opened(browser, encoded.out / "report.html")
    first = page.evaluate(ON_FIRST_SCREEN)
    assert all(words in first for words in ("Rejected", "without a person", "deciderflow status", "Overall accuracy"))
    for summary in page.locator("summary").all():
        summary.press("Enter")
    assert page.locator("details[open]").count() == page.locator("details").count() > 0
    assert page.locator(".matrix").is_visible()
    assert_usable(page)


def test_the_audits_page_charts_each_check(browser, encoded):
    encoded.audit_draw(traffic(encoded.root / "traffic.csv"), 60, encoded.root / "audit.xlsx")
    page = opened(browser, encoded.audit_check(fill(encoded.root / "audit.xlsx")).report)
    assert [chart.locator("circle").count() for chart in page.locator("figure").all()] == [1, 1]
    assert_usable(page)
