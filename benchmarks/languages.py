"""The test accuracy of the default base on text that is not English, beside that of the English base.

python benchmarks/languages.py DATA FOLDER --set xsid-zh arbanking-5
"""

import argparse
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from accuracy import Rows
from encoder import ours, prepared
from works import shuffled_rows

from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params.defaults import SMALL_BASE


def xsid(data: Path, language: str) -> tuple[Rows, Rows]:
    """Only its development and test sets are translated, so it trains on the first."""
    texts = ((data / f"xsid/{language}.{name}.conll").read_text(encoding="utf-8") for name in ("valid", "test"))
    found = (re.findall("# text = (.*)\n# intent = (.*)", text) for text in texts)
    return tuple([{"text": text, "intent": intent} for text, intent in pairs] for pairs in found)


def arbanking(data: Path, per_class: int | None) -> tuple[Rows, Rows]:
    train, test = (shuffled_rows(data / f"arbanking77/{name}.csv") for name in ("MSA_PAL_val", "MSA_test"))
    by_class = defaultdict(list)
    for row in train:
        by_class[row["label"]].append(row)
    return [row for rows in by_class.values() for row in rows[:per_class]], test


SETS = {
    **{f"xsid-{language}": partial(xsid, language=language) for language in ("de", "tr", "zh")},
    "arbanking-5": partial(arbanking, per_class=5),
    "arbanking": partial(arbanking, per_class=None),
}


def measure(name: str, data: Path, folder: Path) -> None:
    train, test = SETS[name](data)
    workspace = prepared(folder / name, train, test)
    default = ours(workspace, {})
    print(
        f"{name}, {len(train):,} rows, {len(test):,} to test:",
        f"defaults, with {TrainingRun.of(workspace.train).base.name}: {default}",
        f"{SMALL_BASE}: {ours(workspace, {'model.base': SMALL_BASE, 'gate.against_baselines': False})}",
        sep="\n  ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("folder", type=Path, help="where the workspaces go")
    parser.add_argument("--set", choices=SETS, nargs="+", default=list(SETS))
    arguments = parser.parse_args()
    for name in arguments.set:
        measure(name, arguments.data, arguments.folder.resolve())


if __name__ == "__main__":
    main()
