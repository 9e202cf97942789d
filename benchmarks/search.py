"""The test accuracy of a search's winner, beside each kind's defaults. Each search starts with no cached vectors.

python benchmarks/search.py DATA FOLDER --set poems sample

The decoder's answers are kept in FOLDER, so `--part decoder` can train it at another time than the searches, which
need the machine to themselves.
"""

import argparse
import io
import json
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import encoder
from accuracy import Rows
from encoder import prepared

from deciderflow.api import Workspace
from deciderflow.core.formats.evidence import PREDICTIONS_FILE, read_predictions
from deciderflow.stats.bootstrap import paired_difference

NO_EXTRAS = {"evaluate.baseline_records": 0, "evaluate.fragility_decisions": 0}


def nlupp_eight(data: Path) -> tuple[Rows, Rows]:
    """The eight commonest intents in training, since a decoder reads a prompt for each."""
    train, test = encoder.nlupp(data)
    common = Counter(name for row in train for name, label in row.items() if label == "yes").most_common(8)
    return tuple([{name: row[name] for name in ("text", *dict(common))} for row in part] for part in (train, test))


SETS = encoder.SETS | {"nlupp-8": nlupp_eight}


def tested(workspace: Workspace, overrides: dict) -> tuple[list[bool], list[str]]:
    """Whether each test decision is right, and its group."""
    with redirect_stdout(io.StringIO()):
        workspace.run(overrides | NO_EXTRAS, until="evaluate")
    found = list(read_predictions(workspace.eval / PREDICTIONS_FILE))
    return [prediction.answer == prediction.label for prediction in found], [prediction.group for prediction in found]


def decoder(name: str, data: Path, folder: Path) -> None:
    workspace = prepared(folder / f"{name}-decoder", *SETS[name](data), kind="decoder")
    (folder / f"{name}-decoder.json").write_text(json.dumps(tested(workspace, {})))


def search(name: str, data: Path, folder: Path, minutes: float) -> None:
    workspace, started = prepared(folder / name, *SETS[name](data)), time.perf_counter()
    result = workspace.search(minutes=minutes)
    seconds = time.perf_counter() - started
    own = seconds - sum(trial.seconds + trial.fold_seconds for trial in result.trials)
    cells = [name, len(result.trials), f"{seconds:.0f} s", f"{own:.0f} s", result.best.settings]
    found = [cells, tested(workspace, result.best.overrides), tested(workspace, {})]
    (folder / f"{name}-search.json").write_text(json.dumps(found))


def table_row(name: str, folder: Path) -> str:
    cells, (winner, groups), (defaults, _) = json.loads((folder / f"{name}-search.json").read_text())
    rivals = [defaults]
    if (path := folder / f"{name}-decoder.json").exists():
        right, own_groups = json.loads(path.read_text())
        assert own_groups == groups
        rivals.append(right)
    accuracies = [f"{sum(right) / len(right):.1%}" for right in (winner, *rivals)] + [""] * (2 - len(rivals))
    lead = paired_difference(winner, max(rivals, key=sum), groups).points()
    return " | ".join(map(str, ["", *cells, *accuracies, lead, ""])).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--set", choices=SETS, nargs="+", default=["sample", "poems", "medical", "nlupp-8", "banking"])
    parser.add_argument("--part", choices=["decoder", "search"], nargs="*", default=["decoder", "search"])
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    for name in arguments.set:
        if "decoder" in arguments.part:
            decoder(name, arguments.data, folder)
        if "search" in arguments.part:
            search(name, arguments.data, folder, arguments.minutes)
        if (folder / f"{name}-search.json").exists():
            print(table_row(name, folder), flush=True)


if __name__ == "__main__":
    main()
