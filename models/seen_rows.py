"""The rows that a model learnt from, as hashes, so that it is never tested on them."""

import json
from itertools import chain
from pathlib import Path

import numpy as np

from deciderflow.core.artifacts.training import TrainingRun
from deciderflow.core.data.identity import number_hash, state_hash
from deciderflow.core.data.record_files import open_split
from deciderflow.core.data.records import Record
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import Hashes, ModelFolder


def row_hashes(record: Record) -> tuple[int, int]:
    """Of its group, and of the group that it has where `data.group` is null, since that key may change."""
    own = f"{state_hash(record.state):016x}"
    return number_hash(f"group {record.group or own}"), number_hash(f"group {own}")


def lookup_hashes(record: Record) -> tuple[int, int, int]:
    """With the form in which a version of deciderflow 0.1 stores a state."""
    stored = " ".join(json.dumps(record.state, ensure_ascii=False, sort_keys=True).casefold().split())
    return *row_hashes(record), number_hash(f"state {stored}")


def candidate_rows(run: Workspace, root: Path) -> Hashes:
    """Of the model in the outputs of `run`, and of its base. Validation rows count: they chose its checkpoint."""
    records = chain(open_split(run, "train"), open_split(run, "validation"))
    own = np.fromiter(chain.from_iterable(map(row_hashes, records)), np.uint64)
    base = TrainingRun.of(run.train).base
    return np.union1d(own, ModelFolder(base.folder(root)).seen_rows) if base.is_folder else np.unique(own)
