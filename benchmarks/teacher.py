"""A decoder taught by an encoder, from 10 rows a class of Banking77 and the other training texts without labels.

python benchmarks/teacher.py DATA FOLDER --epochs 2
"""

import argparse
import json
from pathlib import Path

from accuracy import write_rows
from decider.infer import Decider
from encoder import banking, banking_ten

from deciderflow.api import Workspace
from deciderflow.core.formats.evidence import EVIDENCE_FILE, PREDICTIONS_FILE, Evidence, read_predictions


def trained(data: Path, folder: Path, epochs: float) -> Workspace:
    folder.mkdir(parents=True, exist_ok=True)
    parts = (*banking_ten(data, 0), [{"text": row["text"]} for row in banking(data)[0]])
    train, test, pool = (
        write_rows(folder / f"{name}.csv", rows) for name, rows in zip(("train", "test", "pool"), parts, strict=True)
    )
    if not (folder / "params.yaml").exists():
        Workspace.create(folder, train, "text", "category", test, kind="decoder")
    settings = {"train.teacher": "encoder", "data.unlabelled": pool.name, "train.epochs": epochs}
    (workspace := Workspace(folder)).run({**settings, "evaluate.fragility_decisions": 0}, until="evaluate")
    return workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspace goes")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--stock-rows", type=int, default=100, help="stock decider-ai takes seconds for each")
    asked = parser.parse_args()
    workspace = trained(asked.data, asked.folder.resolve(), asked.epochs)
    result = Evidence.read(workspace.eval / EVIDENCE_FILE).questions["category"]
    print(f"taught: {result.calibrated['accuracy'].value:.2%}")
    for name, rival in result.baselines.items():
        print(f"{name}: {rival.accuracy.value:.2%}; the decoder leads by {rival.accuracy_gain.points()}")
    stock = Decider(str(workspace.model), use_graphs=False)
    questions = json.loads((workspace.model / "questions.json").read_bytes())
    ours = list(read_predictions(workspace.eval / PREDICTIONS_FILE))[: asked.stock_rows]
    theirs = (
        stock.system_one(prediction.state, questions, layout="schema_first")["answers"]["category"]
        for prediction in ours
    )
    same = sum(prediction.answer == other["choice"] for prediction, other in zip(ours, theirs, strict=True))
    print(f"Stock decider-ai gives the same answer on {same} of {len(ours)} test rows")


if __name__ == "__main__":
    main()
