"""The wall time of whole commands with a frozen MiniLM, and the speed of `predict`. Needs sentence-transformers.

python benchmarks/overhead.py DATA FOLDER [--beside PATH]

The sides take turns, each time with a new workspace and an empty cache of deciderflow's. The figures are medians.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from accuracy import write_rows
from huggingface_hub.constants import HF_HOME
from rivals import MINI
from works import shuffled_rows

COMMANDS = {
    "The first run": ["deciderflow", "run"],
    "A run with nothing to do": ["deciderflow", "run"],
    "dvc repro with nothing to do": ["dvc", "repro"],
    "A run that trains again": ["deciderflow", "run", "--set", "train.seed=1"],
}
OURS = "from deciderflow.api import load; answer = load('.').predict"
THEIRS = f"import sentence_transformers as st; answer = st.SentenceTransformer({MINI!r}, device='cpu').encode"
ROWS_A_SECOND = """
import csv, sys, time
texts = [row["text"] for row in csv.DictReader(open(sys.argv[1], newline="", encoding="utf-8"))]
answer(texts[-100:])
started = time.perf_counter()
answer(texts[:-100])
print((len(texts) - 100) / (time.perf_counter() - started))
"""


def call(folder: Path, words: list, settings: dict) -> str:
    return subprocess.run(words, cwd=folder, env=os.environ | settings, check=True, capture_output=True).stdout


def seconds(folder: Path, words: list, settings: dict) -> float:
    started = time.perf_counter()
    call(folder, words, settings)
    return time.perf_counter() - started


def speed(folder: Path, opening: str, texts: Path, settings: dict) -> float:
    return float(call(folder, [sys.executable, "-c", opening + ROWS_A_SECOND, texts], settings).split()[-1])


def write_files(data: Path, folder: Path) -> dict[str, Path]:
    rows = shuffled_rows(data / "banking77" / "train.csv")
    classes = sorted({row["category"] for row in rows})[:15]
    few = [row for row in rows if row["category"] in classes][:400]
    parts = {"all": few, "train": few[:320], "test": few[320:], "asked": rows[:3000]}
    return {name: write_rows(folder / f"{name}.csv", part) for name, part in parts.items()}


def time_rival(folder: Path, files: dict[str, Path]) -> dict[str, float]:
    script = [sys.executable, Path(__file__).with_name("rivals.py").resolve(), files["train"], files["test"]]
    return {
        "The first run": seconds(folder, script, {}),
        "Rows a second": speed(folder, THEIRS, files["asked"], {}),
    }


def time_checkout(folder: Path, files: dict[str, Path], settings: dict) -> dict[str, float]:
    scratch = Path(tempfile.mkdtemp(dir=folder))
    root, settings = scratch / "workspace", settings | {"XDG_CACHE_HOME": str(scratch), "HF_HOME": HF_HOME}
    options = ["--data", files["all"], "--state", "text", "--label", "category", "--kind", "encoder"]
    figures = {"init": seconds(folder, ["deciderflow", "init", root, *options], settings)}
    figures |= {title: seconds(root, words, settings) for title, words in COMMANDS.items()}
    return figures | {"Rows a second": speed(root, OURS, files["asked"], settings)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="folders that hold another `deciderflow`")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    files = write_files(arguments.data, folder)
    checkouts = {"This checkout": {}} | {str(path): {"PYTHONPATH": str(path.resolve())} for path in arguments.beside}
    found = defaultdict(lambda: defaultdict(list))
    for _ in range(arguments.rounds):
        sides = {"The script": time_rival(folder, files)}
        sides |= {name: time_checkout(folder, files, settings) for name, settings in checkouts.items()}
        for side, figures in sides.items():
            for title, figure in figures.items():
                found[title][side].append(figure)
    print("| Seconds |", " | ".join(sides), "|")
    for title, by_side in found.items():
        cells = [f"{statistics.median(by_side[side]):.1f}" if side in by_side else "" for side in sides]
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
