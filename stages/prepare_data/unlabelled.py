"""The states in `data.unlabelled`. None that the test set has, or nearly has, gets through."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from pathlib import Path

import numpy as np

from deciderflow.core.data.identity import number_hash, state_key
from deciderflow.core.data.records import Record
from deciderflow.core.data.tables import open_states
from deciderflow.core.data.text import normalise
from deciderflow.core.params.data import DataParams, as_text
from deciderflow.stages.prepare_data.dataset import Dataset
from deciderflow.stages.prepare_data.splits import TEST

BATCH = 10_000


def unlabelled_records(
    root: Path, files: Sequence[str], data: DataParams, dataset: Dataset, counts: Counter[str]
) -> Iterator[Record]:
    """Each new state once. `counts` gets the rows, by what became of them."""
    records = _new_records(root, files, data, dataset, counts)
    tested = np.flatnonzero(dataset.assignment.places == TEST)
    while batch := list(islice(records, BATCH)):
        repeats = dataset.assignment.families.holds((record.state for record in batch), tested)
        counts.update("nearly repeating a test row" if repeat else "kept" for repeat in repeats)
        yield from compress(batch, ~repeats)


def _new_records(
    root: Path, files: Sequence[str], data: DataParams, dataset: Dataset, counts: Counter[str]
) -> Iterator[Record]:
    assignment, seen = dataset.assignment, set()
    labelled = {state_key(record.state) for record, _, _ in dataset} if files else set()
    tested = set(assignment.groups[assignment.places == TEST].tolist())
    for name in files:
        table, state = open_states(root / name, data.state, data.columns, name)
        state_of = table.state_reader(state)
        group = next((each for each in table.columns if data.group and normalise(each) == normalise(data.group)), "")
        for row in table.rows:
            found, key = state_of(row), as_text(row.cells.get(group)).strip()
            if found is None:
                counts["empty"] += 1
            elif (hashed := state_key(found)) in labelled or (key and number_hash(key) in tested):
                counts["labelled already, or in a test group"] += 1
            elif hashed in seen:
                counts["repeated"] += 1
            else:
                seen.add(hashed)
                yield Record(found, [], source=name, line=row.line)
