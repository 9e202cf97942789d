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
from huggingface_hub import HfApi
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold
from works import shuffled_rows

from deciderflow.api import Workspace, load
from deciderflow.api.column_roles import propose_roles
from deciderflow.core.formats.base_model import Base
from deciderflow.core.params.defaults import LARGE_BASE
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace as Paths
from deciderflow.data.records import Decision, Record
from deciderflow.data.tables.table import open_table
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.scoring import EncoderScorer
from deciderflow.models.sentences.embedder import base_embedder


def through_the_pipeline(folder: Path, train: Rows, test: Rows, label: str) -> Workspace:
    folder.mkdir(parents=True)
    files = [write_rows(folder / f"{name}.csv", rows) for name, rows in (("train", train), ("test", test))]
    workspace = Workspace.create(folder / "workspace", files[0], labels=label, test=files[1])
    found = workspace.run().metrics[label]
    print(f"{folder.name}: {found.accuracy:.1%} of {len(test):,} rows right, {found.coverage:.1%} certified")
    return workspace


def clothing(data: Path, folder: Path, base: str) -> None:
    """500 reviews, in the columns that `init` proposes. The heads are fitted directly, to read each text only once."""
    files, label = [data / "clothing_reviews" / f"{name}.csv" for name in ("val", "test")], "Recommended IND"
    folder.mkdir(parents=True, exist_ok=True)
    train = shuffled_rows(files[0])[:500]
    state = propose_roles(open_table(write_rows(folder / "train.csv", train)), [label], has_test=True).state
    test, question = shuffled_rows(files[1]), Question(type="choice", instructions="Recommended?", criteria=["0", "1"])
    pinned = Base(name=base, is_folder=False, revision=HfApi().model_info(base).sha, decider_config=None)
    embedder = base_embedder(Paths(folder), pinned, 1536, "cpu")
    records = [Record({name: row[name] for name in state}, [Decision("q", question, row[label])]) for row in train]
    scorer = EncoderScorer(embedder, fit_heads(embedder, {"q": question}, records, held_out=500).heads, {})
    found = scorer.logits(({name: row[name] for name in state}, question) for row in test)
    ours = statistics.fmean(str(logits.argmax()) == row[label] for logits, row in zip(found, test, strict=True))
    rule = statistics.fmean((int(row["Rating"]) >= 4) == (row[label] == "1") for row in test)
    print(f"clothing, from {state}: {ours:.1%} of {len(test):,} rows right, and {rule:.1%} by `Rating >= 4`")


def threshold(data: Path, folder: Path, _: str) -> None:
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
    parser.add_argument("--base", default=LARGE_BASE, help="for clothing; this is the default for 500 rows")
    arguments = parser.parse_args()
    for name in arguments.set:
        SETS[name](arguments.data, arguments.folder / name, arguments.base)
