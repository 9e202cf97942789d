"""Time and peak memory of prepare_data on generated tickets, and the memory that opening its output takes.

python benchmarks/prepare.py
python benchmarks/prepare.py --format jsonl --records 100000
"""

import argparse
import csv
import itertools
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa

from deciderflow.core.files import file_hash
from deciderflow.core.formats.base_model import Base, Conventions
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.inputs import DataFile, PrepareDataInput
from deciderflow.core.params.sections import DataParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.stages import prepare_data

WORDS = ["".join(letters) for letters in itertools.product("abcdefghi", repeat=4)]
TEAMS = [f"group {number}" for number in range(20)]
QUESTIONS = {
    "group": {"type": "choice", "instructions": "Which group?", "criteria": TEAMS},
    "refund": {"type": "noul", "instructions": "Is a refund asked for?"},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": [0, 1, 2]},
}


def tickets(count):
    """Of 30 words each; one in twenty repeats the one before."""
    draw, text = random.Random(0), ""
    for number in range(count):
        text = text if number % 20 == 19 else " ".join(draw.choices(WORDS, k=30))
        yield text, {"group": draw.choice(TEAMS), "refund": draw.random() < 0.3, "urgency": draw.randrange(3)}


def write_workspace(workspace, count, kind):
    name = f"tickets.{kind}"
    with (workspace.root / name).open("w", newline="") as stream:
        if kind == "csv":
            data = DataParams(train=name, state="text", questions=QUESTIONS)
            csv.writer(stream).writerow(["text", *QUESTIONS])
            csv.writer(stream).writerows([text, *labels.values()] for text, labels in tickets(count))
        else:
            data = DataParams(train=name)
            for text, labels in tickets(count):
                print(json.dumps({"state": text, "questions": QUESTIONS, "gold": labels}), file=stream)
    base = Base(name="unused", is_folder=True, revision="", decider_config=None)  # no state is long enough to need it
    files = {"train": [DataFile(path=name, sha256=file_hash(workspace.root / name))]}
    inputs = PrepareDataInput(code="", data=data, files=files, base=base, conventions=Conventions())
    inputs.write(workspace.inputs("prepare_data"))
    return (workspace.root / name).stat().st_size


def measure(workspace):
    wall, cpu = time.perf_counter(), time.process_time()
    prepare_data.run(workspace)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", choices=["csv", "jsonl"], default="csv", help="jsonl: /v1/systemone records")
    arguments = parser.parse_args()
    print("| Records | Input MB | Wall s | CPU s | Peak MB | train.arrow MB | Arrow heap once open, bytes |")
    print("|---|---|---|---|---|---|---|")
    for count in arguments.records:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            workspace = Workspace(Path(folder))
            size = write_workspace(workspace, count, arguments.format)
            wall, cpu, peak = fresh.submit(measure, workspace).result()
            train, rows = open_split(workspace, "train"), DataSummary.read(workspace.data / "summary.json").rows
            assert (len(train), sum(rows.values())) == (rows["train"], count)
            print(
                f"| {count:,} | {size / 1e6:.0f} | {wall:.1f} | {cpu:.1f} | {peak / 1e6:.0f} "
                f"| {workspace.split('train').stat().st_size / 1e6:.0f} | {pa.total_allocated_bytes():,} |"
            )


if __name__ == "__main__":
    main()
