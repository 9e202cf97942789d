import csv
import json
import shutil

import openpyxl
import pandas as pd
import pytest
from decider.infer import Decider

from deciderflow.core.errors import UserError
from deciderflow.serving.prediction import predict
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages, sample_workspace

ROWS = [{"id": f"00{n}", "text": row["text"], "note": 'é, "x"\ny'} for n, row in enumerate(messages(6, list(WORDS)))]
TEAMS = [row["team"] for row in messages(6, list(WORDS))]


def answers(workspace, file, model=None):
    out = file.with_name("answers.jsonl")
    predict(workspace, file, model, out)
    return [json.loads(line) for line in out.read_text().splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_every_format_gives_the_same_rows_with_their_columns(released, tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "in.csv", index=False, sep=";", encoding="utf-8-sig")
    frame.to_csv(tmp_path / "in.tsv", index=False, sep="\t")
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    frame.to_parquet(tmp_path / "in.parquet")
    frame.to_json(tmp_path / "in.json", orient="records")
    expected = answers(released, write_lines(tmp_path / "in.jsonl", ROWS))
    assert [{name: row[name] for name in ROWS[0]} for row in expected] == ROWS
    assert [row["team_answer"] for row in expected] == TEAMS
    for path in tmp_path.glob("in.*"):
        assert answers(released, path) == expected, path


def test_the_order_holds_across_batches_and_empty_rows(released, tmp_path, capsys):
    rows = [row | {"text": ""} if n % 100 == 7 else row for n, row in enumerate(messages(1100, list(WORDS)))]
    predict(released, write_csv(tmp_path / "in.csv", rows))
    found = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["text"] for row in found] == [row["text"] for row in rows]
    assert [row["team_answer"] for row in found] == [row["team"] if row["text"] else "" for row in rows]


def test_text_stays_text_in_a_spreadsheet(released, tmp_path):
    file = write_csv(tmp_path / "in.csv", [{"text": "=1+1", "=A1": "007"}])
    predict(released, file, out=tmp_path / "out.csv")
    assert [row[:2] for row in csv.reader((tmp_path / "out.csv").open())] == [["text", "'=A1"], ["'=1+1", "007"]]
    predict(released, file, out=tmp_path / "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A1:B2"] for cell in row]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ("text", "=A1", "=1+1", "007")]


def test_a_copy_of_the_last_candidate_does_not_take_the_thresholds_of_the_next(released, tmp_path):
    file, copy = write_csv(tmp_path / "in.csv", ROWS), shutil.copytree(released.model, tmp_path / "copy")
    shutil.copy(released.root / "releases/v1/lineage.json", released.model)  # as after `run --until evaluate`
    assert [row["team_clears"] for row in answers(released, file, copy)] == [False] * len(ROWS)


def test_the_champion_needs_neither_the_outputs_nor_the_parameters(released, tmp_path):
    file = write_csv(tmp_path / "in.csv", ROWS)
    candidate = answers(released, file, "out/model")
    assert all(row["team_clears"] for row in candidate)
    shutil.rmtree(released.out)
    change_params(released, data={"state": "body"})
    assert answers(released, file) == candidate
    assert "account" not in [row["team_answer"] for row in answers(released, file, "v1")]


def test_records_may_carry_their_own_questions(released, tmp_path):
    asked = {"type": "noul", "instructions": "Is it late?"}
    records = [{"state": "1 parcel parcel parcel", "questions": {"late": asked}}, {"state": "2 error error error"}]
    own, usual = answers(released, write_lines(tmp_path / "in.jsonl", records))
    assert (own["late_answer"] in ("true", "false"), own["late_clears"]) == (True, False)
    assert usual["team_answer"] == "technical"
    with pytest.raises(UserError, match="line 3"):
        answers(released, write_lines(tmp_path / "in.jsonl", [*records, {"state": "x", "questions": {"q": {}}}]))


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ("body,id\nhello,1\n", "out.csv", "lacks what the model reads, 'text'"),
        ("text,team_answer\nhello,1\n", "out.csv", "where an answer would go"),
        ("text,id\n" + "hello,1\n" * 600 + "a,b,c\n", "out.csv", "line 602"),
        ("text\n" + "long " * 7000, "out.xlsx", "past a workbook's size"),
        ("text\nhello\n", "in.csv", "is the input"),
        ("text\nhello\n", "out.pdf", "ends in one of"),
        ("text\nhello\n", "absent/out.csv", "no folder"),
    ],
    ids=range(7),
)
def test_bad_input_loses_nothing(released, tmp_path, content, out, message):
    (tmp_path / "in.csv").write_text(content)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(UserError, match=message):
        predict(released, tmp_path / "in.csv", out=tmp_path / out)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.*")} == {"in.csv": content, "out.csv": "earlier"}


def test_all_three_types_agree_with_stock_decider(tmp_path, tiny_base):
    evaluate = {"fragility_decisions": 0, "baseline_records": 0}
    sections = {"data": {"state": ["text"], "test_share": 0.05}, "train": {"max_records": 32}, "evaluate": evaluate}
    workspace = sample_workspace(tmp_path / "sample", tiny_base, **sections)
    run_stages(workspace)
    folder = workspace.root / "releases/v1"
    decider, questions = Decider(str(folder), device="cpu"), json.loads((folder / "questions.json").read_text())
    for row in answers(workspace, write_csv(tmp_path / "in.csv", ROWS)):
        stock = decider.system_one({"text": row["text"]}, questions)["answers"]
        yes, levels = stock["refund"]["noul"], stock["urgency"]["probabilities"]
        found = [row[f"{name}_probability"] for name in questions]
        assert found == pytest.approx([stock["team"]["x_p_max"], max(yes, 1 - yes), max(levels.values())], abs=1e-3)
        assert row["refund_answer"] == str(yes > 0.5).lower()
        assert row["urgency_answer"] == stock["urgency"]["legend"][max(levels, key=levels.get)]
