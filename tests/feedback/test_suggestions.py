import re

from deciderflow.core.params.checks import check_params
from deciderflow.core.workspace import SPLITS
from deciderflow.data.record_files import open_split
from deciderflow.feedback.suggestions import useful_indexes
from deciderflow.feedback.teacher_report import PLACE, with_teacher
from deciderflow.feedback.traffic import Released
from support.review import Desk
from support.sheets import fill, sheet_rows
from support.weeks import messages, write_csv
from support.workspaces import change_params


def test_the_review_page_gets_doubtful_states_that_nobody_has_labelled(encoded):
    known = [open_split(encoded, split)[0].state for split in SPLITS]
    easy = [row["text"] for row in messages(30, start=5000)]
    mixed = ["invoice parcel", "error password"]
    states, model = [*known, *easy, *mixed, *mixed], Released.of(encoded)
    everything = useful_indexes(encoded, model, states, 100)
    assert sorted(everything) == list(range(3, 35))
    assert set(everything[:2]) == {33, 34}
    assert useful_indexes(encoded, model, [], 5) == []


def test_people_get_the_teachers_mistakes_first_and_the_report_compares_the_two(encoded):
    pool, tested = messages(60, start=5000), list(open_split(encoded, "test"))
    wrong = [row | {"team": "account"} for row in pool[:5]]
    lazy = [{"text": record.state, "team": "billing"} for record in tested]
    write_csv(encoded.root / "llm.csv", [*wrong, *pool[5:], *lazy, {"text": "invoice t0", "team": "shipping"}])
    write_csv(encoded.root / "pool.csv", [{"text": "invoice parcel"}])
    change_params(encoded, data={"model_labelled": "llm.csv", "unlabelled": "pool.csv"})
    texts = [row["text"] for row in sheet_rows(encoded.suggest(rows=100, out=encoded.root / "next.csv"))]
    assert set(texts[:6]) == {"invoice t0", *(row["text"] for row in wrong)}
    assert texts[6] == "invoice parcel" and len(texts) == 62
    assert set(useful_indexes(encoded, Released.of(encoded), texts, 3)) < set(range(6))

    change_params(encoded, live={"check_rate": 1})
    (desk := Desk(encoded, fixed=True)).send(ids=["t0"], state="invoice")
    desk.label(desk.checks())
    drawn = encoded.audit_draw(write_csv(encoded.root / "new.csv", pool[:10]), 10, encoded.root / "audit.csv")
    encoded.audit_check(fill(drawn))
    page = with_teacher(encoded, check_params(encoded).data, PLACE)
    rows = [re.findall(r"<td[^>]*>([^<]*)", row)[:4] for row in page.split("<tr>")[2:]]
    right = sum(record.decisions[0].label == "billing" for record in tested) / len(tested)
    assert rows == [
        ["Test set", str(len(tested)), f"{right:.1%}", "100.0%"],
        ["Audits", "10", "50.0%", "100.0%"],
        ["Blind checks", "1", "0.0%", "100.0%"],
    ]
    assert "you can stop paying" in page
