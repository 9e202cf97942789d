"""The rows that a model learnt from, as hashes, so that it is never tested on them."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.files import number_hash
from deciderflow.core.records import Record, open_split
from deciderflow.core.training_record import TrainingRun
from deciderflow.core.workspace import Workspace

SEEN_FILE = "seen_rows.npy"
Hashes = NDArray[np.uint64]


def row_hashes(record: Record) -> tuple[int, int]:
    """Of its group and of its state, since `data.group` may change from one version to the next."""
    state = " ".join(json.dumps(record.state, ensure_ascii=False, sort_keys=True).casefold().split())
    return number_hash(f"group {record.group or state}"), number_hash(f"state {state}")


def stored_rows(model: Path) -> Hashes:
    """Empty for a folder that was never released."""
    return np.load(model / SEEN_FILE) if (model / SEEN_FILE).exists() else np.empty(0, np.uint64)


def candidate_rows(run: Workspace, root: Path) -> Hashes:
    """Of the model in the outputs of `run`, and of its base. Validation rows count: they chose its checkpoint."""
    records = chain(open_split(run, "train"), open_split(run, "validation"))
    own = np.fromiter(chain.from_iterable(map(row_hashes, records)), np.uint64)
    base = TrainingRun.of(run.train).base
    return np.union1d(own, stored_rows(base.folder(root))) if base.is_folder else np.unique(own)
