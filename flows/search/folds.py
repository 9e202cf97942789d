"""The training set in folds, for two trials that a small validation set cannot tell apart.

A fold is held out beside the validation set and not in its place, since that set picks a trial's epoch and mixtures.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deciderflow.core.data.records import Record, group_numbers

FOLDS = 4
FOLD_FILE = "fold.arrow"


def fold_numbers(records: Sequence[Record]) -> NDArray[np.intp]:
    """A group stays together."""
    groups = group_numbers(records)
    return np.asarray(np.random.default_rng(0).permutation(groups.max(initial=0) + 1)[groups] % FOLDS)


def fold_files(train: Path, held_out: NDArray[np.bool_]) -> dict[str, bytes]:
    """By name: the training set less the fold, and the fold."""
    table, files = pa.ipc.open_file(train.read_bytes()).read_all(), {}
    for name, chosen in ((train.name, ~held_out), (FOLD_FILE, held_out)):
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table.filter(chosen))
        files[name] = sink.getvalue().to_pybytes()
    return files
