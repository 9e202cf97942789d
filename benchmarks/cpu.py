"""A training step on the sample: in each precision, alone and beside one busy process, with each way of waiting.

python benchmarks/cpu.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

from shapes import save_random_model
from speed import TOKENIZER, Trial, measure, our_training
from works import sample

from deciderflow.core.planning.cpu import bfloat16_wins
from deciderflow.core.threads import SPINS
from deciderflow.models.decoder.loading import load_tokenizer

OPENMP_SPINS = 300_000  # libgomp's default


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spins", type=int, nargs="+", default=[OPENMP_SPINS, SPINS])
    parser.add_argument("--steps", type=int, default=2)
    asked = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(
        "| Precision | Spins | Seconds a step | Beside a busy process | Share of the idle speed |\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        save_random_model(Path(scratch), "smollm2-135m", load_tokenizer(TOKENIZER))
        for bfloat16 in (False, True) if bfloat16_wins() else (False,):
            trial = Trial(sample(None), Path(scratch), "cpu", asked.steps, cpu_bfloat16=bfloat16)
            for spins in asked.spins:
                os.environ["GOMP_SPINCOUNT"], times = str(spins), []
                for company in (nullcontext, busy_process):
                    with company():
                        times.append(measure(our_training, trial, "lora")[0] / asked.steps)
                idle, busy = times
                name = "bfloat16" if bfloat16 else "float32"
                print(f"| {name} | {spins:,} | {idle:.2f} | {busy:.2f} | {idle / busy:.0%} |", flush=True)


if __name__ == "__main__":
    main()
