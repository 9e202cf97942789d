"""The peak memory and the speed of a command that reads a file, on a file and on one of ten times its rows.

python benchmarks/predict.py WORKSPACE [--rows 5000] [--format csv] [--command predict]

The workspace needs a champion that reads one column, as the sample's does.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

SAMPLE = Path(__file__).parents[1] / "data" / "tickets.csv"


def write_input(path: Path, count: int) -> None:
    """Every state differs, so that no cache can stand in for the work. A wide column shows any row that is held."""
    with SAMPLE.open(newline="", encoding="utf-8") as stream:
        texts = [row["text"] for row in csv.DictReader(stream)]
    rows = (
        {"state": f"{count - n}: {text}", "notes": f"{n:>2000}"} for n, text in enumerate(islice(cycle(texts), count))
    )
    with path.open("w", newline="", encoding="utf-8") as stream:
        if path.suffix == ".jsonl":
            stream.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(stream, ["state", "notes"])
            writer.writeheader()
            writer.writerows(rows)


def measure(workspace: Path, name: str, file: Path) -> tuple[float, float, float]:
    """Peak MiB, CPU seconds and seconds."""
    out = [] if name == "drift" else ["--out", file.with_stem("answers")]
    command = [Path(sys.executable).with_name("deciderflow"), *name.split(), file, *out]
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=workspace).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, name == "drift"):
        sys.exit(f"{name} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return peak, usage.ru_utime + usage.ru_stime, time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--format", choices=["csv", "jsonl"], default="csv")
    parser.add_argument("--command", choices=["predict", "audit draw", "drift"], default="predict")
    arguments = parser.parse_args()
    lines = ["| Rows | File, MiB | Peak memory, MiB | CPU seconds | Seconds |", "|---|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / f"rows.{arguments.format}"
        for count in (arguments.rows, 10 * arguments.rows):
            write_input(file, count)
            figures = (file.stat().st_size / 2**20, *measure(arguments.workspace, arguments.command, file))
            lines.append(f"| {count:,} | " + " | ".join(f"{figure:.0f}" for figure in figures) + " |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
