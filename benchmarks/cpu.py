"""A training step on the sample: in each precision, alone and beside one busy process.

python benchmarks/cpu.py [--baseline OLDER/deciderflow]

The sides take turns, step by step, so that a processor whose speed varies treats them alike.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from shapes import save_random_model
from speed import TOKENIZER
from works import ROOT, sample

from deciderflow.core.environment import SPINS
from deciderflow.models.decoder.loading import load_tokenizer
from deciderflow.models.machine import bfloat16_wins

OPENMP_SPINS = 300_000  # libgomp's default


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def side(checkout: Path, folder: Path, precision: str, spins: int):
    paths = os.pathsep.join(map(str, [checkout.parent, checkout / "benchmarks"]))
    environment = {**os.environ, "PYTHONPATH": paths, "GOMP_SPINCOUNT": str(spins), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return running("-P", ROOT / "benchmarks/stepper.py", folder, precision, env=environment, **pipes)


def mean_seconds(processes, steps: int):
    def step(process) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return np.mean([[step(each) for each in processes] for _ in range(steps)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baseline", type=Path, help="another commit's checkout, in a folder named deciderflow")
    parser.add_argument("--spins", type=int, nargs="+", default=[SPINS])
    parser.add_argument("--steps", type=int, default=4)
    asked = parser.parse_args()
    precisions = ("float32", "bfloat16") if bfloat16_wins() else ("float32",)
    sides = [(asked.baseline.resolve(), "float32", OPENMP_SPINS)] if asked.baseline else []
    sides += [(ROOT, precision, spins) for precision in precisions for spins in asked.spins]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        save_random_model(folder := Path(scratch), "smollm2-135m", load_tokenizer(TOKENIZER))
        records = [
            (each.state, [(one.id, one.question.model_dump(), one.label) for one in each.decisions])
            for each in sample(None).records
        ]
        (folder / "records.json").write_text(json.dumps(records))
        processes = [stack.enter_context(side(checkout, folder, *rest)) for checkout, *rest in sides]
        mean_seconds(processes, 1)  # warms the allocator
        alone = mean_seconds(processes, asked.steps)
        with running("-c", "while True: pass"):
            beside = mean_seconds(processes, max(1, asked.steps // 2))
    print("| Code | Precision | Spins | Seconds a step | Beside a busy process | Share of the idle speed |")
    print("|---" * 6 + "|")
    for (checkout, precision, spins), idle, busy in zip(sides, alone, beside, strict=True):
        code = "this" if checkout == ROOT else "baseline"
        print(f"| {code} | {precision} | {spins:,} | {idle:.2f} | {busy:.2f} | {idle / busy:.0%} |")


if __name__ == "__main__":
    main()
