"""Accuracy on tables with the settings that `init` proposes, and what a request's other columns cost.

python benchmarks/tables.py DATA FOLDER --set threshold cancer wine clothing
"""

import argparse
import csv
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from accuracy import Rows, write_rows
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold
from works import shuffled_rows

from deciderflow.api import Workspace, load
from deciderflow.core.questions import Question
from deciderflow.data.records import Decision, Record
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.scoring import EncoderScorer


def through_the_pipeline(folder: Path, train: Rows, test: Rows, label: str) -> Workspace:
    folder.mkdir(parents=True)
    files = [write_rows(folder / f"{name}.csv", rows) for name, rows in (("train", train), ("test", test))]
    workspace = Workspace.create(folder / "workspace", files[0], labels=label, test=files[1])
    found = workspace.run().metrics[label]
    print(f"{folder.name}: {found.accuracy:.1%} of {len(test):,} rows right, {found.coverage:.1%} certified")
    return workspace


def clothing(data: Path, folder: Path) -> None:
    train, test = (shuffled_rows(data / "clothing_reviews" / f"{name}.csv") for name in ("val", "test"))
    through_the_pipeline(folder, train[:500], test, "Recommended IND")
    rule = statistics.fmean((int(row["Rating"]) >= 4) == (row["Recommended IND"] == "1") for row in test)
    print(f"The rule `Rating >= 4`: {rule:.1%}")


def threshold(data: Path, folder: Path) -> None:
    """Ten columns, of which one decides. Then times a request beside a model of the text alone."""
    pick = random.Random(0)
    rows = [
        {
            "text": row["text"],
            "days_open": pick.randrange(40),
            **{f"amount_{number}": f"{pick.lognormvariate(6, 1):,.2f}" for number in range(3)},
            **{f"kind_{number}": pick.choice(["red", "green", "blue"]) for number in range(3)},
            **{f"due_{number}": f"2024-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}" for number in range(2)},
        }
        for row in shuffled_rows(data / "banking77" / "train.csv")[:1300]
    ]
    rows = [row | {"late": "yes" if row["days_open"] > 14 else "no"} for row in rows]
    whole = through_the_pipeline(folder, rows[:300], rows[300:], "late")
    alone = Workspace.create(folder / "alone", folder / "train.csv", "text", "late")
    alone.run({"gate.against_baselines": False})
    models = [load(workspace.root) for workspace in (whole, alone)]
    with (folder / "test.csv").open(newline="", encoding="utf-8") as stream:
        requests = list(csv.DictReader(stream))[:400]
    times = [[_seconds(model.predict, [row]) for model in models] for row in requests]
    ten, one = (1000 * statistics.median(side) for side in zip(*times, strict=True))
    print(f"A request takes {ten:.2f} ms with ten columns, and {one:.2f} ms with its text alone: {ten / one:.2f}")


def _seconds(call: Callable, *arguments: object) -> float:
    started = time.process_time()
    call(*arguments)
    return time.process_time() - started


def beside_trees(loader: Callable) -> None:
    """Five folds, three times over. A table with no text needs no encoder, so the heads are fitted directly."""
    table, right = loader(), {"deciderflow": [], "boosted trees": []}
    question = Question(type="choice", instructions="Which?", criteria=table.target_names.tolist())
    records = [
        Record(
            dict(zip(table.feature_names, map(str, row), strict=True)), [Decision("q", question, question.names[label])]
        )
        for row, label in zip(table.data.tolist(), table.target, strict=True)
    ]
    for seed in range(3):
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(table.data, table.target):
            heads = fit_heads(None, {"q": question}, [records[row] for row in train], held_out=len(train)).heads
            found = EncoderScorer(None, heads, {}).logits((records[row].state, question) for row in test)
            right["deciderflow"] += list([logits.argmax() for logits in found] == table.target[test])
            trees = HistGradientBoostingClassifier().fit(table.data[train], table.target[train])
            right["boosted trees"] += list(trees.predict(table.data[test]) == table.target[test])
    print(f"{loader.__name__}:", ", ".join(f"{name} {statistics.fmean(own):.1%}" for name, own in right.items()))


SETS = {
    "threshold": threshold,
    "cancer": lambda *_: beside_trees(load_breast_cancer),
    "wine": lambda *_: beside_trees(load_wine),
    "clothing": clothing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", nargs="+", choices=SETS, default=list(SETS))
    arguments = parser.parse_args()
    for name in arguments.set:
        SETS[name](arguments.data, arguments.folder / name)
