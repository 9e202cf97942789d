"""The test accuracy of the decoder that `init` writes, beside the TF-IDF baseline, on the public data sets.

python benchmarks/accuracy.py DATA FOLDER --set poems banking-10
"""

import argparse
import csv
import json
import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from works import MOODS, POEM_DIALECT, shuffled_rows

from deciderflow.core.formats.evidence import EVIDENCE_FILE, Evidence
from deciderflow.core.workspace import Workspace

Rows = list[dict[str, str]]


def banking_ten(data: Path) -> tuple[Rows, Rows]:
    by_class = defaultdict(list)
    for row in shuffled_rows(data / "banking77" / "train.csv"):
        by_class[row["category"]].append(row)
    return [row for rows in by_class.values() for row in rows[:10]], shuffled_rows(data / "banking77" / "test.csv")


def poems(data: Path) -> tuple[Rows, Rows]:
    """The published dev and test files make one test set, since each is small."""

    def read(*names: str) -> Rows:
        rows = [row for name in names for row in shuffled_rows(data / "poem_sentiment" / name, **POEM_DIALECT)]
        return [{"text": row["verse"], "sentiment": MOODS[row["label"]]} for row in rows]

    return read("train.tsv"), read("dev.tsv", "test.tsv")


def medical(data: Path) -> tuple[Rows, Rows]:
    """A part that two cores get through in minutes."""
    folder = data / "medical_abstracts"
    names = {row["condition_label"]: row["condition_name"] for row in shuffled_rows(folder / "medical_tc_labels.csv")}
    rows = [
        {"text": row["medical_abstract"], "condition": names[row["condition_label"]]}
        for row in shuffled_rows(folder / "medical_tc_test.csv")
    ]
    return rows[:100], rows[100:200]


def nlupp(data: Path) -> tuple[Rows, Rows]:
    """The four commonest intents, on a part of the texts."""
    texts = [entry for path in sorted(data.glob("nlupp/banking/fold*.json")) for entry in json.loads(path.read_bytes())]
    common = Counter(intent for entry in texts for intent in entry.get("intents", ())).most_common(4)
    rows = [
        {"text": entry["text"], **{name: "yes" if name in entry.get("intents", ()) else "no" for name, _ in common}}
        for entry in random.Random(0).sample(texts, 300)
    ]
    return rows[:150], rows[150:]


SETS = {"banking-10": banking_ten, "poems": poems, "medical": medical, "nlupp": nlupp}


def write_rows(path: Path, rows: Rows) -> Path:
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def measure(name: str, data: Path, folder: Path) -> None:
    train, test = SETS[name](data)
    files = [write_rows(folder / f"{name}-{split}.csv", rows) for split, rows in (("train", train), ("test", test))]
    labels = [word for column in train[0] if column != "text" for word in ("--label", column)]
    workspace = Workspace(folder / name)
    if not workspace.params_file.exists():
        init = ["init", workspace.root, "--data", files[0], "--test", files[1], "--state", "text", *labels]
        subprocess.run(["deciderflow", *init, "--kind", "decoder"], check=True)
    subprocess.run(["deciderflow", "run", "--set", "evaluate.fragility_decisions=0"], cwd=workspace.root, check=True)
    evidence = Evidence.read(workspace.eval / EVIDENCE_FILE)
    result = evidence.pooled or next(iter(evidence.questions.values()))
    rivals = " | ".join(f"{result.baselines[rival].accuracy.value:.1%}" for rival in ("tfidf", "majority", "untuned"))
    gain = result.baselines["tfidf"].accuracy_gain
    print("| Set | Rows | Test rows | Tuned | TF-IDF | Majority | Untuned | Lead over TF-IDF |")
    print(
        f"| {name} | {len(train):,} | {len(test):,} | {result.calibrated['accuracy'].value:.1%} | {rivals} | "
        f"{100 * gain.value:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--set", choices=SETS, nargs="+", default=list(SETS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.set:
        measure(name, arguments.data, arguments.folder.resolve())


if __name__ == "__main__":
    main()
