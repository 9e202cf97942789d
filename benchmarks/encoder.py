"""The encoder's test accuracy, beside what a user could write. Needs sentence-transformers and setfit.

python benchmarks/encoder.py DATA FOLDER --set poems banking-10-0
"""

import argparse
import io
import json
import random
import time
from collections import defaultdict
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import Rows, poems, write_rows
from rivals import MINI, columns_of, quick_rivals, setfit
from works import shuffled_rows

from deciderflow.api import Workspace, load
from deciderflow.core.text import state_hash
from deciderflow.core.workspace import template


def banking(data: Path) -> tuple[Rows, Rows]:
    return tuple(shuffled_rows(data / "banking77" / f"{name}.csv") for name in ("train", "test"))


def banking_ten(data: Path, draw: int) -> tuple[Rows, Rows]:
    (train, test), by_class = banking(data), defaultdict(list)
    for row in random.Random(draw).sample(train, len(train)):
        by_class[row["category"]].append(row)
    return [row for rows in by_class.values() for row in rows[:10]], test


def medical(data: Path) -> tuple[Rows, Rows]:
    folder = data / "medical_abstracts"
    names = {row["condition_label"]: row["condition_name"] for row in shuffled_rows(folder / "medical_tc_labels.csv")}
    rows = shuffled_rows(folder / "medical_tc_test.csv")
    rows = [{"text": row["medical_abstract"], "condition": names[row["condition_label"]]} for row in rows]
    return rows[:200], rows[200:700]


def nlupp(data: Path) -> tuple[Rows, Rows]:
    """Every intent that the first four folds have, tested on the last ten."""
    folds = [json.loads((data / f"nlupp/banking/fold{number}.json").read_bytes()) for number in range(20)]
    train, test = ([example for fold in part for example in fold] for part in (folds[:4], folds[10:]))
    intents = sorted({name for example in train for name in example.get("intents", ())})
    return tuple(
        [
            {
                "text": example["text"],
                **{name: "yes" if name in example.get("intents", ()) else "no" for name in intents},
            }
            for example in part
        ]
        for part in (train, test)
    )


def sample(_: Path) -> tuple[Rows, Rows]:
    """Split as the pipeline splits it."""
    rows = shuffled_rows(template("data/tickets.csv"))
    return tuple([row for row in rows if (state_hash(row["text"]) < 0.2 * 2**64) == tested] for tested in (False, True))


SETS = {
    "sample": sample,
    "poems": poems,
    "medical": medical,
    "nlupp": nlupp,
    **{f"banking-10-{draw}": partial(banking_ten, draw=draw) for draw in range(5)},
    "banking": banking,
}
WITH_SETFIT = ("sample", "poems", "banking-10-0")


def ours(workspace: Workspace, overrides: dict) -> str:
    started = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        metrics = workspace.run({"gate.against_champion": False, **overrides}).metrics.values()
    accuracy, ece, coverage = (
        np.mean([getattr(question, name) for question in metrics]) for name in ("accuracy", "ece", "coverage")
    )
    return f"{accuracy:.2%} (ECE {ece:.3f}, {coverage:.1%} certified, {time.perf_counter() - started:.0f} s)"


def prepared(folder: Path, train: Rows, test: Rows, kind: str = "encoder") -> Workspace:
    """The draws of one set take turns in one workspace, so that they share its vectors."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [write_rows(folder / f"{name}.csv", rows) for name, rows in (("train", train), ("test", test))]
    if not (folder / "params.yaml").exists():
        Workspace.create(folder, files[0], "text", [name for name in train[0] if name != "text"], files[1], kind=kind)
    for name, rows in (("train", train), ("test", test)):
        write_rows(folder / "data" / f"{name}.csv", rows)
    return Workspace(folder)


def measure(name: str, data: Path, folder: Path) -> None:
    train, test = SETS[name](data)
    workspace = prepared(folder / name.partition("-")[0], train, test)
    found = {"defaults": ours(workspace, {})}
    if name == "banking":
        found["MiniLM"] = ours(workspace, {"model.base": MINI})
    if name.startswith("banking-10"):
        pool = write_rows(workspace.root / "pool.csv", [{"text": row["text"]} for row in banking(data)[0]])
        found["with the other texts unlabelled"] = ours(workspace, {"data.unlabelled": pool.name})
    (texts, labels), (asked, right) = (columns_of(workspace.root / f"{split}.csv") for split in ("train", "test"))
    rivals = quick_rivals(texts, labels, asked) | (
        {"SetFit": setfit(texts, labels, asked)} if name in WITH_SETFIT else {}
    )
    for rival, answers in rivals.items():
        found[rival] = f"{np.mean([answers[question] == right[question] for question in right]):.2%}"
    print(
        f"{name}, {len(train):,} rows, {len(test):,} to test:",
        *(f"{key} {figure}" for key, figure in found.items()),
        sep="\n  ",
        flush=True,
    )


def out_of_scope(data: Path, folder: Path) -> None:
    """A seventh of Banking77's classes are kept out of training, and of the test set that certifies the rule."""
    train, test = banking(data)
    unseen = set(random.Random(0).sample(sorted({row["category"] for row in train}), 11))
    workspace = prepared(
        folder / "banking", *([row for row in rows if row["category"] not in unseen] for rows in (train, test))
    )
    ours(workspace, {"data.questions.category.criteria": sorted({row["category"] for row in train} - unseen)})
    answers = [found["category"] for found in load(workspace.model).predict([row["text"] for row in test])]
    outside = np.array([row["category"] in unseen for row in test])
    clears, probability = (
        np.array([answer.clears for answer in answers]),
        np.array([answer.probability for answer in answers]),
    )
    alone = probability >= np.sort(probability[~outside])[-clears[~outside].sum()]
    print(
        f"out of scope: at {clears[~outside].mean():.1%} coverage of the rest, {clears[outside].mean():.1%} of "
        f"{outside.sum()} clear the rule, and {alone[outside].mean():.1%} a threshold on probability alone"
    )


def main() -> None:
    parts = {name: partial(measure, name) for name in SETS} | {"out-of-scope": out_of_scope}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--set", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.set:
        parts[name](arguments.data, arguments.folder.resolve())


if __name__ == "__main__":
    main()
