"""`suggest`, `add`, and the sheets that they share with audits."""

import openpyxl
import pytest

from deciderflow.api import UserError, Workspace
from deciderflow.core.params.sections import DataParams
from deciderflow.core.workspace import SPLITS
from deciderflow.data.record_files import open_split
from deciderflow.feedback.sheets import Sheet
from support.data import prepare
from support.folders import hashes_in
from support.sheets import fill, sheet_rows
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages

MIXED = [f"{n} {first} {second}" for first, second in (("invoice", "parcel"), ("error", "password")) for n in range(20)]


def test_suggestions_are_uncertain_varied_and_new(encoded):
    known = [record.state for split in SPLITS for record in open_split(encoded, split)]
    easy = [row["text"] for row in messages(200, start=5000)]
    write_csv(encoded.root / "pool.csv", [{"text": text} for text in [*known, *easy, *MIXED, *MIXED]])
    change_params(encoded, data={"unlabelled": "pool.csv"})
    texts = [row["text"] for row in sheet_rows(encoded.suggest(rows=8, out=encoded.root / "next.csv"))]
    assert len(set(texts)) == 8 and set(texts) <= set(MIXED)
    assert {text.split()[1] for text in texts} == {"invoice", "error"}
    everything = sheet_rows(encoded.suggest(rows=5000, out=encoded.root / "next.csv"))
    assert {row["text"] for row in everything} == {*easy, *MIXED}


def test_added_rows_only_train_and_adding_twice_changes_nothing(encoded):
    encoded.params_file.write_text("# mine\n" + encoded.params_file.read_text().replace("data/*.csv", "data/**/*.*"))
    tested = open_split(encoded, "test")[0].state
    texts = [tested, "=1+1", *(f"{n} zebra" for n in range(40))]
    sheet = encoded.suggest(
        write_csv(encoded.root / "pool.csv", [{"text": text} for text in texts]), rows=50, out=encoded.root / "a.csv"
    )
    done = write_csv(sheet, [*sheet_rows(fill(sheet)), {"sheet_id": "", "text": tested, "team": "account"}])
    assert encoded.add(done) == 41
    before = hashes_in(encoded.root / "data"), encoded.params_file.read_text()
    assert encoded.add(done) == 0
    assert (hashes_in(encoded.root / "data"), encoded.params_file.read_text()) == before
    assert before[1].startswith("# mine")
    assert encoded.add(write_csv(done, [{"text": "=1+1", "team": "billing"}])) == 1
    run_stages(encoded, last="prepare_data")
    added = {
        split: {
            record.state: record.decisions[0].label for record in open_split(encoded, split) if "added" in record.source
        }
        for split in SPLITS
    }
    assert added == {"train": dict.fromkeys(texts[2:], "(none)") | {"=1+1": "billing"}, "validation": {}, "test": {}}


def test_a_bad_label_adds_nothing(encoded):
    change_params(
        encoded, data={"questions": {"team": {"type": "choice", "instructions": "?", "criteria": list(WORDS)}}}
    )
    with pytest.raises(UserError, match=r"rows\.csv, line 3: 'biling'"):
        encoded.add(
            write_csv(encoded.root / "rows.csv", [{"text": "a", "team": "billing"}, {"text": "b", "team": "biling"}])
        )
    assert not (encoded.root / "data/added").exists()


QUESTIONS = {
    "bot": {"type": "noul", "instructions": "Bot?", "column": "author", "positive": "bot"},
    "stars": {"type": "score", "instructions": "How?", "criteria": {2: "good", 1: "poor"}},
    "tags": {"type": "multilabel", "instructions": "{label}?", "separator": ";"},
}
AWKWARD = ["=HYPERLINK(1)", "-2+3", "007", "Zoë\nsaid", "'quoted"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_sheet_speaks_as_the_training_file_and_keeps_text_as_text(tmp_path, suffix):
    rows = [
        {"subject": f"s{n}", "body": "b", "author": ["bot", "human"][n % 2], "stars": 1 + n % 2, "tags": "xy"[n % 2]}
        for n in range(40)
    ]
    data = {"train": write_csv(tmp_path / "t.csv", rows).name, "state": ["subject", "body"], "questions": QUESTIONS}
    (tmp_path / "params.yaml").touch()
    sheet = Sheet.of(Workspace(tmp_path), DataParams(**data), data["state"], prepare(tmp_path, **data).questions)
    assert {column.name: list(column.options) for column in sheet.columns} == {
        "author": ["human", "bot"],
        "stars": ["1", "2"],
        "tags": ["x", "y"],
    }
    sheet.write(
        path := tmp_path / f"sheet{suffix}", {str(n): {"subject": text, "body": "b"} for n, text in enumerate(AWKWARD)}
    )
    if suffix == ".xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["B"]} == {"s"}
    else:
        assert not any(row["subject"].startswith(("=", "-")) for row in sheet_rows(path))
    filled = write_csv(
        tmp_path / "done.csv", [row | {"author": "Human", "stars": "2.0", "tags": "y; x"} for row in sheet_rows(path)]
    )
    read = list(sheet.read(filled))
    assert [row.state["subject"] for row in read] == AWKWARD
    assert sheet.labels(read[0]) == {"bot": "false", "stars": "1", "tags/x": "true", "tags/y": "true"}
