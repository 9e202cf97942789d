"""What the gate reports, and what clears, after a rename and after a merge, on the first 12 intents of Banking77.

python benchmarks/aliases.py DATA FOLDER
"""

import argparse
import csv
from pathlib import Path

from accuracy import write_rows
from encoder import banking

from deciderflow.api import Workspace, load
from deciderflow.core.formats.versions import last_release
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.given import edit_params
from deciderflow.evaluation.comparison import Candidate, compare_models
from deciderflow.models.folder import ModelFolder

INTENTS = 12


def cleared(workspace: Workspace, texts: list[str], name: str) -> str:
    """By the fixed certificate, and by the live one."""
    fixed = sum(found["category"].clears for found in load(workspace.root).predict(texts))
    file = write_rows(workspace.root / f"{name}.csv", [{"text": text} for text in texts])
    workspace.predict(file, out=(out := workspace.root / f"{name}-answers.csv"), review=True)
    with out.open(encoding="utf-8-sig") as stream:
        live = sum(row["category_clears"].lower() == "true" for row in csv.DictReader(stream))
    return f"{workspace.status().champion} clears {fixed} of {len(texts)}, and {live} under review"


def gate_after(workspace: Workspace, aliases: dict[str, str]) -> str:
    question = given_params(workspace).data.questions["category"].model_dump(exclude_defaults=True)
    edit_params(workspace, {"data.questions": {"category": question | {"aliases": aliases}}})
    workspace.run()
    folders = ModelFolder(workspace.root / "releases" / "v1"), ModelFolder(workspace.model)
    plain, _ = compare_models(workspace, *(Candidate("a model", own, own.seen_rows) for own in folders), "auto")
    gate = last_release(workspace).trial.comparison.questions["category"].all
    return f"{gate.describe()}; with the old names taken as they are, {plain.questions['category'].all.describe()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspace goes")
    asked = parser.parse_args()
    train, test = banking(asked.data)
    intents = sorted({row["category"] for row in train})[:INTENTS]
    (folder := asked.folder.resolve()).mkdir(parents=True)
    rows = write_rows(folder / "train.csv", [row for row in train if row["category"] in intents])
    (workspace := Workspace.create(folder, rows, "text", "category")).run()
    texts = [row["text"] for row in test if row["category"] in intents]
    results = {"Before": cleared(workspace, texts, "before")}
    renames = {name: f"{name}_request" for name in intents[:4]}
    results["Four options renamed"] = gate_after(workspace, renames)
    results["After that"] = cleared(workspace, texts, "after")
    merges = dict(zip(intents[4:8], intents[8:], strict=True))
    results["Four pairs merged too"] = gate_after(workspace, renames | merges)
    print(*(f"{name}: {result}" for name, result in results.items()), sep="\n")


if __name__ == "__main__":
    main()
