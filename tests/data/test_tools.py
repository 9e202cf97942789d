"""Files in the shapes that labelling tools, trackers and spreadsheets write, from `init` to prepared records."""

import json
import zipfile

import openpyxl
import pytest
from ruamel.yaml import YAML

from deciderflow.api import creation, proposal
from deciderflow.core.errors import UserError
from deciderflow.data.tables.table import open_table
from support.data import csv_text, prepare

CLASSES = ["fee", "pin", "tax"]
ROWS = [(f"message {number}", CLASSES[number % 3]) for number in range(45)]
SINGLE = [{"label": label} for _, label in ROWS]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(proposal, "gpu_memory", lambda: 0)
    monkeypatch.setattr(creation, "create_workspace", lambda folder: (folder / "data").mkdir(parents=True))
    monkeypatch.setattr(creation, "track_data", lambda folder, files: None)

    def run(name, content=None, state="text", label="label", **options):
        if content is not None:
            lines = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
            (tmp_path / name).write_text(lines)
        creation.init_workspace(tmp_path / "w", tmp_path / name, [state], [label], **options)
        return prepare(tmp_path / "w", **YAML(typ="safe").load(tmp_path / "w/params.yaml")["data"])

    return run


def table(labels, header=("text", "label"), **dialect):
    return csv_text([header, *((f"message {n}", labels[n % len(labels)]) for n in range(45))], **dialect)


def annotation(label, **more):
    return {"result": [{"from_name": "label", "type": "choices", "value": {"choices": [label]}}], **more}


ONE_LABEL = {
    "doccano.jsonl": [{"text": text, "label": [label]} for text, label in ROWS],
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "label-studio.json": [
        {
            "data": {"text": text},
            "annotations": [annotation("odd", was_cancelled=True), annotation(label)],
            "predictions": [annotation("odd")],
        }
        for text, label in ROWS
    ],
    "prodigy.jsonl": [
        *({"text": text, "label": label, "answer": "accept", "_task_hash": 1} for text, label in ROWS),
        *({"text": answer, "label": "fee", "answer": answer, "_task_hash": 1} for answer in ("reject", "ignore")),
    ],
    "qualtrics.csv": csv_text([("text", "label"), ("Why?", "Who?"), ('{"ImportId":"A"}', '{"ImportId":"B"}'), *ROWS]),
    "half-emoji.jsonl": [{"text": text, "label": label, "preview": "\ud83d"} for text, label in ROWS],
}


@pytest.mark.parametrize("name", ONE_LABEL)
def test_a_tools_own_export_gives_the_plain_rows(read, name):
    prepared = read(name, ONE_LABEL[name])
    assert ([record.state for record in prepared.records], prepared.labels) == ([text for text, _ in ROWS], SINGLE)


@pytest.mark.parametrize("flat", [False, True])
def test_several_peoples_responses_are_a_soft_label(read, flat):
    def record(text, votes):
        if flat:
            return {
                "text": text,
                "q.responses": [*votes, "odd"],
                "q.responses.users": [],
                "q.responses.status": ["submitted"] * len(votes) + ["discarded"],
            }
        return {"fields": {"text": text}, "responses": {"q": [{"value": vote, "user_id": "u"} for vote in votes]}}

    rows = [record("torn", ["tax", "fee", "tax", "tax"]), *(record(text, [label]) for text, label in ROWS)]
    first, second, *_ = read(
        "argilla.jsonl", rows, *(["text", "q.responses"] if flat else ["fields.text", "responses.q"])
    ).records
    assert (first.state, first.decisions[0].label, first.decisions[0].target) == ("torn", "tax", [0.25, 0, 0.75])
    assert second.decisions[0].target is None


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table(["C##tax", "C#", "pin#tax", "tax", "pin"]), {}),
        (table(['{"choices": ["C#", "tax"]}', "C#", "pin", "tax"]), {}),
        (table(["[1, 0, 1]", "[0, 1, 0]"]), {"criteria": ["C#", "pin", "tax"]}),
        (
            csv_text(
                [("text", "label", "label"), *((f"m {n}", *[("C#", "tax"), ("", "pin")][n % 2]) for n in range(45))]
            ),
            {},
        ),
    ],
)
def test_lists_of_labels(read, content, options):
    assert read("t.csv", content, **options).labels[0] == {
        "label/C#": "true",
        "label/pin": "false",
        "label/tax": "true",
    }


@pytest.mark.parametrize(
    ("column", "labels", "type", "names", "note"),
    [
        ("label", ["0", "1", "2", "2.0"], "choice", ["0", "1", "2"], "'2', '2.0' are one class"),
        ("label", ["1", "1.0", "other"], "choice", ["1", "1.0", "other"], "stay two classes"),
        ("rating", ["1,5", "1,0", "2,5"], "score", ["1", "1.5", "2.5"], ""),
        ("StarRating", ["1", "2", "n/a", "3"], "score", ["1", "2", "3"], "line 4: 'n/a' is no level"),
        ("operating_system", ["1", "2", "3"], "choice", ["1", "2", "3"], ""),
        (
            "label",
            ["a", "b", "#REF!"],
            "choice",
            ["#REF!", "a", "b"],
            "line 4: '#REF!' is a class of label, and looks like",
        ),
    ],
)
def test_numbers_and_debris(read, column, labels, type, names, note):
    prepared = read("t.csv", table(labels, ("text", column), delimiter=";"), label=column)
    assert (prepared.questions[column].type, prepared.questions[column].criteria, note in prepared.notes) == (
        type,
        names,
        True,
    )


@pytest.mark.parametrize(
    ("labels", "setting"),
    [(["[1, 0, 0]", "[0, 1, 1]"], "--criteria"), (["1,5", "2,5", "1,0", "2,0"], "--type label=score")],
)
def test_two_readings_are_refused_with_the_setting_that_decides(read, labels, setting):
    with pytest.raises(UserError, match=setting):
        read("t.csv", table(labels))
    assert read("t.csv", types={"label": "multilabel"}, criteria=list("abc") if "[" in labels[0] else None).questions


def test_stray_quotes_are_refused_and_a_text_of_several_lines_is_not(read):
    content = table(CLASSES).replace("message 3,", '"message 3,').replace("message 9,", 'message 9",')
    with pytest.raises(UserError, match="line 5: a quotation mark there and another on line 11"):
        read("t.csv", content)
    prepared = read("t.csv", table(CLASSES) + '"Hello, you\nplease, help\nthanks",tax\n')
    assert "Hello, you\nplease, help\nthanks" in [record.state for record in prepared.records]


def workbook(path, rows=ROWS):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    return book, lambda: book.save(path) or path


def test_a_workbooks_merged_escaped_and_error_cells(read, tmp_path):
    rows = sorted(ROWS, key=lambda row: row[1])
    book, save = workbook(tmp_path / "t.xlsx", [*rows, ("escaped", "tax_x000D_"), ("failed", "#N/A")])
    book.active.merge_cells("B2:B16")
    prepared = read(save().name)
    assert prepared.summary.questions["label"].labels == {"fee": 15, "pin": 15, "tax": 16}
    assert "#N/A in B48" in prepared.notes


def test_a_far_column_is_not_read_and_a_row_past_a_sheets_end_is_refused(tmp_path):
    book, save = workbook(tmp_path / "t.xlsx")
    for line in range(1, 47):
        book.active.cell(line, 16384).number_format = "0.0"
    assert [list(row.cells.values()) for row in open_table(save(), ["text"]).rows] == list(map(list, ROWS))
    with zipfile.ZipFile(tmp_path / "t.xlsx") as old, zipfile.ZipFile(tmp_path / "far.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<row r="46"', b'<row r="2000000000"'))
    with pytest.raises(UserError, match="numbers a row past 1,048,576"):
        list(open_table(tmp_path / "far.xlsx", ["text"]).rows)


@pytest.mark.parametrize("typed", ["tax.", "\uff54\uff41\uff58"])
def test_a_label_that_was_typed_another_way_is_pointed_out(read, typed):
    assert f"{typed!r} is rare, and may be a typo of 'tax'" in read("t.csv", table(CLASSES) + f"more,{typed}\n").notes
