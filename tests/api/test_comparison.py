import csv
import shutil

import pytest

from deciderflow.api.comparison import compare
from deciderflow.cli.comparison_tables import print_comparison
from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index
from deciderflow.data.record_files import open_split
from deciderflow.serving.export import export
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages


def test_versions_runs_and_folders_name_the_same_models(released, tmp_path, capsys):
    expected = compare(released, "v1", "champion", tmp_path / "changes.csv")
    new = [record for record in open_split(released, "test") if record.decisions[0].label == "account"]
    changes = list(csv.DictReader((tmp_path / "changes.csv").read_text().splitlines()))
    assert [row["state"] for row in changes if row["b"] == "account"] == [row.state for row in new]
    print_comparison(released, "", expected, None)
    assert "team, shared classes" in capsys.readouterr().out

    export(released, tmp_path / "old", "1")
    first, second = (version.mlflow_run for version in Index.of(released).versions)
    assert compare(released, str(tmp_path / "old"), "out/model") == expected
    assert compare(released, first[:8], second) == expected


def test_rows_that_either_trained_on_are_left_out(released):
    trained = [record for record in open_split(released, "train") if record.source.endswith("week2.csv")][:10]
    rows = [{"text": record.state.upper(), "team": record.decisions[0].label} for record in trained]
    write_csv(released.root / "test.csv", rows + messages(30, list(WORDS), start=9000))
    change_params(released, data={"test": "test.csv"})
    run_stages(released, last="prepare_data")
    for names in (("1", "2"), ("2", "1")):
        assert compare(released, *names).comparison.questions["team"].all.decisions == 30


def test_a_question_that_one_lacks_is_not_compared(released):
    question = {"type": "choice", "instructions": "Which team?", "column": "team"}
    change_params(released, data={"questions": {"desk": question}})
    run_stages(released, last="prepare_data")
    with pytest.raises(UserError, match="Left out desk"):
        compare(released, "1", "2")


def test_a_model_from_elsewhere_is_compared_with_a_caveat(released, tiny_base, caplog):
    shutil.copytree(tiny_base, released.root / "[red]base")
    assert compare(released, "[red]base", "2").comparison.questions["team"].all.gain.low > 0.3
    assert "The rows that [red]base trained on are unknown" in caplog.text


@pytest.mark.parametrize(("name", "message"), [("v9", "v1, v2"), ("data", "is no model"), ("abcdef12", "Check the id")])
def test_a_name_of_nothing_is_refused(released, name, message):
    with pytest.raises(UserError, match=message):
        compare(released, "1", name)
