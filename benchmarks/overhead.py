"""The wall time of whole commands with a frozen MiniLM, and the speed of `predict`. Needs sentence-transformers.

python benchmarks/overhead.py DATA FOLDER
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from accuracy import write_rows
from rivals import MINI
from sentence_transformers import SentenceTransformer
from works import shuffled_rows

from deciderflow.api import Workspace, load


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(folder: Path, *words) -> float:
    return seconds(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True))


def main(data: Path, folder: Path) -> None:
    rows = shuffled_rows(data / "banking77" / "train.csv")
    classes = sorted({row["category"] for row in rows})[:15]
    few = [row for row in rows if row["category"] in classes][:400]
    parts = [
        write_rows(folder / f"{name}.csv", each)
        for name, each in (("all", few), ("train", few[:320]), ("test", few[320:]))
    ]
    workspace = Workspace.create(tempfile.mkdtemp(dir=folder), parts[0], "text", "category", kind="encoder")
    script = command(folder, sys.executable, Path(__file__).with_name("rivals.py").resolve(), *parts[1:])
    print(f"The script: {script:.1f} s")
    for title, *words in (
        ("The first run", "deciderflow", "run"),
        ("A run with nothing to do", "deciderflow", "run"),
        ("dvc repro with nothing to do", "dvc", "repro"),
        ("A run that trains again", "deciderflow", "run", "--set", "train.seed=1"),
    ):
        print(f"{title}: {command(workspace.root, *words):.1f} s", flush=True)
    texts, model, rival = (
        [row["text"] for row in rows[:3000]],
        load(workspace.root),
        SentenceTransformer(MINI, device="cpu"),
    )
    for title, answer in (("predict", model.predict), ("sentence-transformers", rival.encode)):
        answer(texts[-100:])
        print(f"{title}: {len(texts[:-100]) / seconds(partial(answer, texts[:-100])):.0f} rows a second")


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    main(*(Path(each).resolve() for each in sys.argv[1:]))
