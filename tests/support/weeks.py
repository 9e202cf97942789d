"""Messages that a tiny model learns in a few steps, since one word gives each class away."""

import csv
import random

from ruamel.yaml import YAML

from deciderflow.core.workspace import Workspace
from support.workspaces import change_params

WORDS = {"billing": "invoice", "shipping": "parcel", "technical": "error", "account": "password"}
FIRST_CLASSES = ["billing", "shipping", "technical"]
PARAMS = {
    "data": {
        "train": "data/*.csv",
        "state": "text",
        "test_share": 0.3,
        "questions": {"team": {"type": "choice", "instructions": "Which team?"}},
    },
    "model": {"layout": "schema_first", "method": "full"},
    "train": {"epochs": 2, "lr": 1e-3, "batch_size": 32},
    "calibrate": {"encoder": None},
    "hardware": {"device": "cpu"},
    "gate": {"against_baselines": False},
    "evaluate": {"fragility_decisions": 0, "baseline_records": 0, "target_error": 0.1},
}


def messages(count, classes=FIRST_CLASSES, start=0):
    pick = random.Random(start)
    teams = [pick.choice(classes) for _ in range(count)]
    return [{"text": f"{start + n} {' '.join([WORDS[team]] * 3)}", "team": team} for n, team in enumerate(teams)]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def first_week(root, base):
    write_csv(root / "data" / "week1.csv", messages(200))
    YAML().dump({**PARAMS, "model": {**PARAMS["model"], "base": str(base)}}, root / "params.yaml")
    return Workspace(root)


def encoder_week(root, base):
    write_csv(root / "data" / "week1.csv", messages(200))
    params = {"data": PARAMS["data"], "model": {"base": str(base)}, "evaluate": PARAMS["evaluate"]}
    YAML().dump(params, root / "params.yaml")
    return Workspace(root)


def second_week(workspace):
    """New rows, and a class that sorts before the old ones."""
    write_csv(workspace.root / "data" / "week2.csv", messages(200, list(WORDS), start=1000))


def third_week(workspace):
    """An export whose labels have slipped by one class, beside a sound test set."""
    wrong = dict(zip(WORDS, [*list(WORDS)[1:], next(iter(WORDS))], strict=True))
    rows = [row | {"team": wrong[row["team"]]} for row in messages(150, list(WORDS), start=2000)]
    write_csv(workspace.root / "data" / "week3.csv", rows)
    write_csv(workspace.root / "test.csv", messages(80, list(WORDS), start=5000))
    change_params(workspace, data={"train": "data/week3.csv", "test": "test.csv"})
