"""The test accuracy of a search's winner, beside the encoder's defaults. Each search starts with no cached vectors.

python benchmarks/search.py DATA FOLDER --set poems sample
"""

import argparse
import io
import time
from contextlib import redirect_stdout
from pathlib import Path

from encoder import SETS, prepared

from deciderflow.core.artifacts.evidence import PREDICTIONS_FILE, read_predictions
from deciderflow.core.statistics.bootstrap import paired_difference


def measure(name: str, data: Path, folder: Path, minutes: float) -> None:
    workspace, started = prepared(folder / name, *SETS[name](data)), time.perf_counter()
    result = workspace.search(minutes=minutes)
    seconds, tested = time.perf_counter() - started, []
    for overrides in (result.best.overrides, {}):
        with redirect_stdout(io.StringIO()):
            workspace.run(
                {**overrides, "evaluate.baseline_records": 0, "evaluate.fragility_decisions": 0}, until="evaluate"
            )
        tested.append(list(read_predictions(workspace.eval / PREDICTIONS_FILE)))
    winner, defaults = ([each.answer == each.label for each in found] for found in tested)
    gain = paired_difference(winner, defaults, [each.group for each in tested[0]])
    own = seconds - sum(each.seconds for each in result.trials)
    cells = [name, len(result.trials), f"{seconds:.0f} s", f"{own:.0f} s", result.best.settings]
    print(
        "",
        *cells,
        *(f"{sum(each) / len(each):.1%}" for each in (winner, defaults)),
        gain.points(),
        "",
        sep=" | ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument(
        "--set", choices=SETS, nargs="+", default=["sample", "poems", "medical", "nlupp", "banking-10-0"]
    )
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    for name in arguments.set:
        measure(name, arguments.data, arguments.folder.resolve(), arguments.minutes)


if __name__ == "__main__":
    main()
