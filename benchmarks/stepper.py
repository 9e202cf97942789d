"""One side of cpu.py. It takes a step for each line that it reads, and prints the seconds.

It imports only what commit feaec8b has too, so that it can time that one.
"""

import json
import sys
import time
from pathlib import Path

from speed import Trial, our_training, with_peak
from works import Decision, Question, Record, Work

BATCH_SIZE = 16


class Stepping(Trial):
    def seconds(self, action, batches) -> None:
        for batch, _ in zip(batches, sys.stdin, strict=False):
            started = time.perf_counter()
            action(batch)
            print(time.perf_counter() - started, flush=True)


def main() -> None:
    folder, options = Path(sys.argv[1]), {"cpu_bfloat16": True} if sys.argv[2] == "bfloat16" else {}
    records = [
        Record(state, [Decision(name, Question(**question), label) for name, question, label in decisions])
        for state, decisions in json.loads((folder / "records.json").read_text())
    ]
    work = Work(records, "state_first", BATCH_SIZE)
    with_peak(our_training, Stepping(work, folder, "cpu", len(records) // BATCH_SIZE, None, **options), "lora")


if __name__ == "__main__":
    main()
