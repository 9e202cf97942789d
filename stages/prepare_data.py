"""prepare_data: the user's files as checked records in train, validation and test."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, file_hash
from deciderflow.core.formats.data import LISTED, DataSummary, SetAside
from deciderflow.core.formats.inputs import DataFile, PrepareDataInput
from deciderflow.core.workspace import SPLITS, Split, Workspace
from deciderflow.data.columns import OptionOrder
from deciderflow.data.counts import DatasetCounts
from deciderflow.data.dataset import Dataset, other_records, unlabelled_records
from deciderflow.data.record_files import SCHEMA, as_arrow_row
from deciderflow.data.records import Record
from deciderflow.data.splits import row_keys
from deciderflow.data.summary import CutCounter, findings, overview

log = logging.getLogger(__name__)
BATCH_BYTES = 4_000_000


def run(workspace: Workspace) -> None:
    inputs = PrepareDataInput.read(workspace.inputs("prepare_data"))
    files = {split: [file.path for file in found] for split, found in inputs.files.items()}
    cuts = CutCounter(lambda: inputs.base.folder(workspace.root, weights=False), inputs.conventions)
    order = OptionOrder(workspace.root)
    sources = [*chain(*inputs.files.values(), *inputs.other_questions.values()), *inputs.added, *inputs.unlabelled]
    # The scratch file stands beside the outputs, since /tmp is often held in memory.
    with (
        building(workspace.data) as folder,
        _unchanged(workspace.root, sources),
        tempfile.TemporaryFile(dir=folder) as scratch,
    ):
        dataset = Dataset(workspace.root, files, inputs.data, order, scratch, [each.path for each in inputs.added])
        dataset.labels.fixed.write(folder / "questions.json")
        counts = _write_splits(folder, dataset, cuts)
        row_keys(dataset.assignment).write(folder)
        pooled, pool = Counter[str](), [each.path for each in inputs.unlabelled]
        _write(
            folder / workspace.unlabelled.name, unlabelled_records(workspace.root, pool, inputs.data, dataset, pooled)
        )
        others = {name: [each.path for each in found] for name, found in inputs.other_questions.items()}
        for name, records in other_records(workspace.root, others, dataset):
            _write(folder / f"{name}.arrow", records)
        with (folder / "set_aside.jsonl").open("w", encoding="utf-8", newline="\n") as stream:
            stream.writelines(json.dumps(each._asdict(), ensure_ascii=False) + "\n" for each in dataset.aside)
        summary = _summary(dataset, counts, cuts)
        summary.write(folder / "summary.json")
    if not workspace.dry_run:
        order.save()
    for line in overview(summary):
        log.info("%s", line)
    if inputs.unlabelled:
        log.info(
            "Unlabelled states: %s.", ", ".join(f"{count:,} {fate}" for fate, count in pooled.most_common()) or "none"
        )
    for note in summary.notes:
        log.warning("%s", note)


@contextmanager
def _unchanged(root: Path, sources: Sequence[DataFile]) -> Iterator[None]:
    """DVC would keep what was read from a changed file under the hash that it had before."""

    def stamp(source: DataFile) -> int:
        path = root / source.path
        if not path.is_file() or source.sha256 != file_hash(path):
            raise UserError(f"{source.path} has changed since this run began. Run again once it is whole.")
        return path.stat().st_ctime_ns

    before = list(map(stamp, sources))
    yield
    for source, then in zip(sources, before, strict=True):
        if stamp(source) != then:
            raise UserError(f"{source.path} changed while it was read. Run again once it is whole.")


class _SplitWriter:
    """Each split fills its own batches, so that its bytes do not depend on the rows of another."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._rows: list[dict[str, Any]] = []
        self._size = 0

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self._size += len(row["state"]) + sum(100 + len(each["question"] or "") for each in row["decisions"])
        if self._size >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        self._writer.write_batch(pa.RecordBatch.from_pylist(self._rows, SCHEMA))
        self._rows, self._size = [], 0


def _write_splits(folder: Path, dataset: Dataset, cuts: CutCounter) -> DatasetCounts:
    fixed = dataset.labels.fixed.questions
    counts = DatasetCounts(fixed)
    with ExitStack() as stack:
        writers: dict[Split, _SplitWriter] = {
            split: _SplitWriter(stack.enter_context(pa.ipc.new_file(folder / f"{split}.arrow", SCHEMA)))
            for split in SPLITS
        }
        for record, split, twin in dataset:
            writers[split].add(as_arrow_row(record, fixed))
            counts.add(record, split, twin)
            cuts.add(record.state)
        for writer in writers.values():
            writer.flush()
    return counts


def _write(path: Path, records: Iterable[Record]) -> None:
    with pa.ipc.new_file(path, SCHEMA) as file:
        writer = _SplitWriter(file)
        for record in records:
            writer.add(as_arrow_row(record, {}))
        writer.flush()


def _summary(dataset: Dataset, counts: DatasetCounts, cuts: CutCounter) -> DataSummary:
    aside, test_from = dataset.aside, dataset.assignment.test_from
    summary = DataSummary(
        rows=counts.rows,
        rows_read=sum(counts.rows.values()) + len(aside),
        questions=counts.questions(dataset.labels.spellings),
        duplicates=dataset.assignment.duplicates,
        near_duplicates=dataset.assignment.near_duplicates,
        repeated_test_rows=dataset.assignment.repeated_test_rows,
        conflicting_states=len(counts.conflicting),
        conflicts=counts.conflicts,
        cut=cuts.result(),
        set_aside_counts=Counter(each.reason for each in aside),
        set_aside=[SetAside(**each._asdict()) for each in aside[:LISTED]],
        notes=[f"The test set is the rows from {test_from:%Y-%m-%d %H:%M} UTC on."] if test_from else [],
    )
    return summary.model_copy(update={"notes": [*summary.notes, *dataset.notes, *findings(summary, aside)]})
