"""Everything that needs a GPU, in one report. It goes on after a failure, and downloads nothing without DATA.

python benchmarks/gpu.py [DATA]
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
REPORT = ROOT / "gpu-report.txt"
PARTS = [
    ["-m", "torch.utils.collect_env"],
    ["-c", "from deciderflow.models.machine import detect_machine; print(detect_machine('cuda'))"],
    ["-m", "pytest", "-m", "gpu", "-rA", "--show-capture=log"],
    ["benchmarks/memory.py", "--device", "cuda", "--method", "lora", "qlora", "full"],
    ["benchmarks/speed.py", *sys.argv[1:], "--device", "cuda", "--shape", "qwen3.5-0.8b"],
]


def main() -> None:
    failures = 0
    with REPORT.open("w", encoding="utf-8") as report:
        for part in PARTS:
            for stream in (sys.stdout, report):
                print("\n$ python", *part, file=stream, flush=True)
            status = subprocess.call([sys.executable, *part], cwd=ROOT, stdout=report, stderr=report)
            failures += bool(status)
            for stream in (sys.stdout, report):
                print(f"Failed, with status {status}." if status else "Done.", file=stream, flush=True)
    print(f"\nSend us {REPORT}. It names this machine's hardware, packages and paths, and holds none of your data.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
