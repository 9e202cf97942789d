"""A LoRA step of 16 tickets: in each precision and with each spin count, alone and beside one busy process.

python benchmarks/cpu.py

The sides take turns, step by step, so that a processor whose speed varies treats them alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from shapes import save_random_model
from speed import TOKENIZER, Trial, our_training, with_peak
from works import sample

from deciderflow.core.environment import SPINS
from deciderflow.models.machine import bfloat16_wins
from deciderflow.models.pretrained import load_tokenizer

OPENMP_SPINS = 300_000  # libgomp's default


class Stepping(Trial):
    """Takes a step for each line that it reads, and prints the seconds."""

    def seconds(self, action, batches) -> None:
        for batch, _ in zip(batches, sys.stdin, strict=False):
            started = time.perf_counter()
            action(batch)
            print(time.perf_counter() - started, flush=True)


def take_steps(folder: str, precision: str) -> None:
    work = sample(None)
    steps = len(work.records) // work.batch_size
    with_peak(our_training, Stepping(work, Path(folder), "cpu", steps, cpu_bfloat16=precision == "bfloat16"), "lora")


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def side(folder: str, precision: str, spins: int):
    """A process of its own, since OpenMP reads the spin count once."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return running(__file__, "--side", folder, precision, env=os.environ | {"GOMP_SPINCOUNT": str(spins)}, **pipes)


def mean_seconds(processes, steps: int):
    def step(process) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return np.mean([[step(process) for process in processes] for _ in range(steps)], axis=0)


def compare(spin_counts: list[int], steps: int) -> None:
    precisions = ("float32", "bfloat16") if bfloat16_wins() else ("float32",)
    sides = [(precision, spins) for precision in precisions for spins in spin_counts]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        save_random_model(Path(folder), "smollm2-135m", load_tokenizer(TOKENIZER))
        processes = [stack.enter_context(side(folder, *settings)) for settings in sides]
        mean_seconds(processes, 1)  # warms the allocator
        alone = mean_seconds(processes, steps)
        with running("-c", "while True: pass"):
            beside = mean_seconds(processes, max(1, steps // 2))
    print("| Precision | Spins | Seconds a step | Beside a busy process | Share of the idle speed |")
    print("|---" * 5 + "|")
    for (precision, spins), idle, busy in zip(sides, alone, beside, strict=True):
        print(f"| {precision} | {spins:,} | {idle:.2f} | {busy:.2f} | {idle / busy:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spins", type=int, nargs="+", default=[SPINS, OPENMP_SPINS])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.side:
        take_steps(*asked.side)
    else:
        compare(asked.spins, asked.steps)


if __name__ == "__main__":
    main()
