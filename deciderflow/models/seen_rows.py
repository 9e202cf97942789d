"""The rows that a model learnt from, as hashes, so that it is never tested on them."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.formats.data import RowKeys
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.text import group_hash, number_hash, state_hash
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_model_labelled, open_split
from deciderflow.data.records import Record
from deciderflow.data.tables.cells import recurs_by_chance
from deciderflow.models.folder import Hashes, ModelFolder


def row_hashes(record: Record) -> tuple[int, int]:
    """Of its group, and of the group that it has where `data.group` is null, since that key may change."""
    own = f"{state_hash(record.state):016x}"
    return group_hash(record.group or own), group_hash(own)


def learnt_hashes(record: Record) -> tuple[int, ...]:
    """A later row that equals this one by chance is a new case."""
    return row_hashes(record)[: 1 if recurs_by_chance(record.state) else 2]


def lookup_hashes(record: Record) -> tuple[int, int, int]:
    """With the form in which a version of deciderflow 0.1 stores a state."""
    stored = " ".join(json.dumps(record.state, ensure_ascii=False, sort_keys=True).casefold().split())
    return *row_hashes(record), number_hash(f"state {stored}")


def candidate_rows(run: Workspace, root: Path) -> Hashes:
    """Of the model in the outputs of `run`, and of its base. Validation rows count: they chose its checkpoint."""
    records = chain(open_split(run, "train"), open_split(run, "validation"), open_model_labelled(run))
    own = np.fromiter(chain.from_iterable(map(learnt_hashes, records)), np.uint64)
    own = np.union1d(own, RowKeys.read(run.data).learnt)
    base = TrainingRun.of(run.train).base
    return np.union1d(own, ModelFolder(base.folder(root)).seen_rows) if base.is_folder else own


def seen_test_rows(workspace: Workspace, test: Sequence[Record], seen: Hashes) -> NDArray[np.bool_]:
    """Which of the workspace's test records `seen` has, themselves or as a near-duplicate."""
    hashes = np.array([lookup_hashes(record) for record in test], np.uint64).reshape(-1, 3)
    found = np.asarray(np.isin(hashes, seen).any(axis=1))
    found[RowKeys.read(workspace.data).test_rows_in(seen)] = True
    return found
