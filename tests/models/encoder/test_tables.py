"""An encoder over a table: its numbers, dates and categories, beside its texts or alone."""

import csv
import json
import random
import re
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from sklearn import tree

from deciderflow.api import load
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace
from deciderflow.models.encoder import forest
from deciderflow.serving.export import export
from deciderflow.serving.prediction import predict
from support.weeks import write_csv
from support.workspaces import run_stages

STATE = ["text", "days_open", "amount", "plan", "opened"]


def tickets(count, seed):
    pick = random.Random(seed)
    for _ in range(count):
        days, opened = pick.randrange(40), date(2024, 1, 1) + timedelta(pick.randrange(360))
        yield {
            "text": " ".join(pick.choices(["invoice", "parcel", "error", "password"], k=6)),
            "days_open": days,
            "amount": round(pick.uniform(1, 3000), 2),
            "plan": pick.choice(["free", "pro", "team"]),
            "opened": opened,
            "late": "yes" if days > 14 else "no",
            "desk": "weekend" if opened.weekday() > 4 else "weekday",
        }


def trained(root, base, state):
    write_csv(root / "data" / "rows.csv", list(tickets(400, 0)))
    questions = {name: {"type": "choice", "instructions": f"{name}?"} for name in ("late", "desk")}
    params = {
        "data": {"train": "data/rows.csv", "state": state, "questions": questions},
        "model": {"base": str(base)},
        "evaluate": {"baseline_records": 0, "target_error": 0.1},
    }
    YAML().dump(params, root / "params.yaml")
    run_stages(Workspace(root))
    return Workspace(root)


@pytest.fixture(scope="module", params=[STATE, STATE[1:]], ids=["with text", "with none"])
def workspace(request, tmp_path_factory, encoder_base):
    return trained(tmp_path_factory.mktemp("table"), encoder_base, request.param)


@pytest.fixture(scope="module")
def model(workspace):
    return load(workspace.root)


def test_a_threshold_and_a_weekday_are_learnt(model):
    rows = list(tickets(200, 1))
    for name in ("late", "desk"):
        assert (
            np.mean([found[name].answer == row[name] for found, row in zip(model.predict(rows), rows, strict=True)])
            >= 0.97
        )


def test_what_is_missing_or_new_is_answered_and_what_is_far_does_not_clear(model):
    rows = [row | {"days_open": 30} for row in tickets(40, 2)]

    def late(**cells):
        return [found["late"] for found in model.predict([row | cells for row in rows])]

    assert np.mean([found.clears for found in late()]) > 0.7
    assert {found.answer for found in late(plan="gold", amount=None)} == {"yes"}
    assert (
        np.mean([found.probability for found in late(days_open="")])
        < np.mean([found.probability for found in late()]) - 0.02
    )
    for cells in ({"days_open": 4000}, {"opened": "2099-01-01"}, {"amount": "lots"}):
        assert {(found.clears, found.unfamiliar) for found in late(**cells)} == {(False, True)}


def test_a_file_a_frame_and_a_request_agree_however_they_are_spelt(workspace, model, tmp_path, caplog):
    rows = [*tickets(30, 3), next(tickets(1, 4)) | {"amount": 1e6}]
    german = [
        row | {"amount": f"{row['amount']:,.2f} €".translate({44: 46, 46: 44}), "opened": f"{row['opened']:%d/%m/%Y}"}
        for row in rows
    ]
    expected = [found["desk"].probability for found in model.predict(rows)]
    frame = pd.read_csv(write_csv(tmp_path / "plain.csv", rows), parse_dates=["opened"])
    for records in (frame, german):
        assert [found["desk"].probability for found in model.predict(records)] == pytest.approx(expected)
    predict(workspace, write_csv(tmp_path / "german.csv", german), out=tmp_path / "out.csv")
    written = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())
    assert [float(row["desk_probability"]) for row in written] == pytest.approx(expected, abs=1e-4)
    assert "At line 32, 'amount' is '1.000.000,00 €', far outside training" in caplog.text
    with pytest.raises(UserError, match="line 2: 'opened' is '01/02/2024', which could be"):
        predict(workspace, write_csv(tmp_path / "one.csv", [rows[0] | {"opened": "01/02/2024"}]))


def test_an_onnx_export_answers_alike_with_no_library_that_trains(workspace, model, tmp_path):
    export(workspace, tmp_path / "onnx", format="onnx")
    rows = [row | {"opened": str(row["opened"])} for row in tickets(5, 5)]
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "scipy", "pandas", "pyarrow", "transformers"]))
from deciderflow.serving.model import load
print([found["late"].probability for found in load(".").predict({rows})])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "onnx")
    assert json.loads(printed) == pytest.approx([found["late"].probability for found in model.predict(rows)], abs=1e-3)


def test_the_report_names_the_column_that_decides(workspace):
    section = (workspace.eval / "report.html").read_text(encoding="utf-8").partition("Which columns matter")[2]
    first = re.findall(r"<h3>(\w+)</h3>.*?<th scope=.row.>(\w+)</th><td[^>]*>(\w+)<", section, re.S)
    assert first[:2] == [("late", "days_open", "number"), ("desk", "opened", "date")]


def test_the_forest_answers_as_its_trees_do_and_leaves_groups_out(monkeypatch):
    grown, fit = [], tree.DecisionTreeRegressor.fit
    monkeypatch.setattr(tree.DecisionTreeRegressor, "fit", lambda *given: grown.append(fit(*given)) or grown[-1])
    generator = np.random.default_rng(0)
    features = np.repeat(generator.normal(size=(100, 3)), 2, 0).astype("f")
    features[:40, 0] = np.nan
    targets = np.eye(2, dtype="f")[np.repeat(generator.integers(2, size=100), 2)]
    found, unseen = forest.fit_forest(features, targets, np.ones(200, "f"), np.arange(200) // 2)
    assert found.scores(features) == pytest.approx(np.mean([one.predict(features) for one in grown], 0), abs=1e-5)
    assert (unseen.argmax(1) == targets.argmax(1)).mean() < 0.65 < (found.scores(features) * targets).sum(1).mean()
