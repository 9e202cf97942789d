"""The training set in folds, for two trials that a small validation set cannot tell apart.

A fold is held out beside the validation set and not in its place, since that set picks a trial's epoch and mixtures.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deciderflow.data.records import Record, group_numbers

FOLDS = 4
FOLD_FILE = "fold.arrow"


def fold_numbers(records: Sequence[Record]) -> NDArray[np.intp]:
    """A group stays together."""
    groups = group_numbers(records)
    return np.asarray(np.random.default_rng(0).permutation(groups.max(initial=0) + 1)[groups] % FOLDS)


def filtered(file: bytes, chosen: NDArray[np.bool_]) -> bytes:
    """An Arrow file with these rows of another."""
    table = pa.ipc.open_file(file).read_all()
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table.filter(chosen))
    return bytes(sink.getvalue())
