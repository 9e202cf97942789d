"""The user's data, read, split and checked: labelled rows, unlabelled states, and records for retention and replay."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import IO

import numpy as np

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.text import as_text, counted, number_hash, state_key
from deciderflow.core.workspace import OTHER_QUESTIONS, SPLITS, OtherQuestions, Split
from deciderflow.data.columns import OptionOrder, TableLabels
from deciderflow.data.dialects import NoQuestionsError, RecordLabels
from deciderflow.data.forgotten import ForgottenList
from deciderflow.data.model_labels import group_column, model_labels
from deciderflow.data.record_files import record_writer
from deciderflow.data.records import Record
from deciderflow.data.sources import FORGOTTEN, NO_LABEL, Aside, Remarks, Spool, read_entries
from deciderflow.data.splits import TEST, assign, row_keys
from deciderflow.data.tables.table import open_states

STATES_AT_ONCE = 10_000
FEW_ROWS = 30  # so few may leave the test set empty by chance


class Dataset:
    def __init__(
        self,
        root: Path,
        files: Mapping[Split, Sequence[str]],
        data: DataParams,
        order: OptionOrder,
        scratch: IO[bytes],
        added: Sequence[str] = (),
    ) -> None:
        self.aside: list[Aside] = []
        self.notes: list[str] = []
        self.forgotten = ForgottenList.of(root)
        remarks = Remarks(self.aside, self.notes, self.forgotten)
        try:
            self._entries = Spool(scratch, read_entries(root, files, added, data, remarks))
        except NoQuestionsError as error:
            raise UserError(
                f"{error} Name its state and label columns: `data.state` and `data.questions`, "
                "or --state and --label for init."
            ) from None
        self.assignment = assign(self._entries, data)
        self._check_splits(data)
        placed = self.assignment.placed(self._entries, self.aside)
        labelled = (row.entry.labels for row in placed)
        self.labels = TableLabels(placed, data, order) if data.questions else RecordLabels(labelled)
        self.new_labels = order.new_labels
        pool = data_files(root, data.unlabelled)  # a training file may be that too, and its other rows are then used
        self.aside = sorted(row for row in self.aside if row.reason != NO_LABEL or row.source not in pool)
        self.notes += self.labels.notes

    def __iter__(self) -> Iterator[tuple[Record, Split, int | None]]:
        """Each record, its split, and the hash of its state where another record has the same."""
        for entry, split, group, twin in self.assignment.placed(self._entries):
            decisions = list(self.labels.decisions(entry.labels))
            yield Record(entry.state, decisions, group, entry.source, entry.line), split, twin

    def write(self, folder: Path, count: Callable[[Record, Split, int | None], None]) -> None:
        """`count` sees each record on its way, which spares a pass over them all."""
        self.labels.fixed.write(folder / "questions.json")
        row_keys(self.assignment).write(folder)
        with (folder / "set_aside.jsonl").open("w", encoding="utf-8", newline="\n") as stream:
            stream.writelines(json.dumps(row._asdict(), ensure_ascii=False) + "\n" for row in self.aside)
        with ExitStack() as stack:
            fixed = self.labels.fixed.questions
            add = {split: stack.enter_context(record_writer(folder / f"{split}.arrow", fixed)) for split in SPLITS}
            for record, split, twin in self:
                add[split](record)
                count(record, split, twin)

    def _check_splits(self, data: DataParams) -> None:
        rows, has_pool = len(self.assignment.places), bool(data.questions and (data.unlabelled or data.model_labelled))
        if not (rows or has_pool):
            reasons = Counter(row.reason for row in self.aside)
            causes = "".join(f" Set aside {counted(count, 'row')} ({reason})." for reason, count in reasons.items())
            raise UserError(
                f"data.train: {data.train} has no rows with a state and a label.{causes} Add some. To start with no "
                "labels, name the file in `data.unlabelled` too."
            )
        is_few = self.assignment.splittable < FEW_ROWS
        optional = {"train": is_few and has_pool, "test": is_few and not (data.test or data.test_from)}
        for split in ("train", "test"):
            if not (self.assignment.count(split) or optional[split]):
                key = "test" if data.test else "test_from" if data.test_from else "time" if data.time else "test_share"
                raise UserError(
                    f"data.{key}: of {counted(rows, 'labelled row')}, none is left for the {split} set. Rows with one "
                    f"state or group share a split. Add different rows, or change `data.{key}`.{self._copies()}"
                )

    def _copies(self) -> str:
        distinct = np.unique(self.assignment.states, return_index=True)[1]
        if (messages := len(np.unique(self.assignment.families.firsts[distinct]))) == len(distinct):
            return ""
        return (
            f" So far they are copies of {counted(messages, 'message')}. If their numbers or names decide the answer, "
            "set `data.group_near_duplicates: false`."
        )


def other_records(
    root: Path, files: Mapping[OtherQuestions, Sequence[str]], dataset: Dataset
) -> Iterator[tuple[OtherQuestions, list[Record]]]:
    """No replayed state is one that the model is tested on."""
    tested = {state_key(record.state) for record, split, _ in dataset if split != "train"} if files else set()
    for name in filter(files.__contains__, OTHER_QUESTIONS):
        records = list(_other_records(root, name, files[name], dataset))
        if name == "retention":
            tested |= {state_key(record.state) for record in records}
        elif len(kept := [record for record in records if state_key(record.state) not in tested]) < len(records):
            left_out, records = counted(len(records) - len(kept), "record"), kept
            dataset.notes.append(f"data.replay: left out {left_out} whose state the model is tested on.")
        if not records:
            raise UserError(f"data.{name}: no labelled record is left in it. Name another file, or remove the key.")
        yield name, records


def _other_records(root: Path, name: str, files: Sequence[str], dataset: Dataset) -> Iterator[Record]:
    remarks = Remarks([], dataset.notes, dataset.forgotten)
    try:
        for entry in read_entries(root, {"train": files}, (), DataParams(train=list(files)), remarks):
            decisions = list(RecordLabels.decisions(entry.labels))
            yield Record(entry.state, decisions, str(state_key(entry.state)), entry.source, entry.line)
    except UserError as error:
        raise UserError(f"data.{name} takes labelled /v1/systemone records: {error}") from None
    if remarks.rows:
        dataset.notes.append(f"data.{name}: left out {counted(len(remarks.rows), 'record')} with no state or label.")


def unlabelled_records(
    root: Path, files: Sequence[str], data: DataParams, dataset: Dataset, counts: Counter[str]
) -> Iterator[Record]:
    """Each new state once, and none that the test set has or nearly has. `counts` gets the rows, by their fate."""
    return _unlike_the_test(_new_records(root, files, data, dataset, counts), dataset, counts)


def model_labelled_records(
    root: Path, files: Sequence[str], data: DataParams, dataset: Dataset, counts: Counter[str]
) -> list[Record]:
    """As `unlabelled_records`, with the answers of a language model that no person's label has replaced."""
    records = model_labels(root, files, data, dataset.labels.fixed.questions, counts)
    for record, split, _ in dataset if records else ():
        if own := records.get(key := state_key(record.state)):
            given = {decision.id for decision in record.decisions}
            left = [decision for decision in own.decisions if decision.id not in given and split == "train"]
            records[key] = replace(own, decisions=left)
    tested = _tested_groups(dataset)
    kept = [
        replace(record, group="")
        for record in records.values()
        if record.decisions and not (record.group and number_hash(record.group) in tested)
    ]
    counts += Counter({"labelled by a person, or in a test group": len(records) - len(kept)})
    return list(_unlike_the_test(iter(kept), dataset, counts))


def _tested_groups(dataset: Dataset) -> set[int]:
    return set(dataset.assignment.groups[dataset.assignment.places == TEST].tolist())


def _unlike_the_test(records: Iterator[Record], dataset: Dataset, counts: Counter[str]) -> Iterator[Record]:
    tested = np.flatnonzero(dataset.assignment.places == TEST)
    while batch := list(islice(records, STATES_AT_ONCE)):
        repeats = dataset.assignment.families.holds((record.state for record in batch), tested)
        counts.update("nearly repeating a test row" if repeat else "kept" for repeat in repeats)
        yield from compress(batch, ~repeats)


def _new_records(
    root: Path, files: Sequence[str], data: DataParams, dataset: Dataset, counts: Counter[str]
) -> Iterator[Record]:
    seen, tested = set(), _tested_groups(dataset)
    labelled = {state_key(record.state) for record, _, _ in dataset} if files else set()
    for name in files:
        table, state = open_states(root / name, data.state, data.columns, name)
        state_of = table.state_reader(state)
        group = group_column(table, data)
        for row in table.rows:
            found, key = state_of(row), as_text(row.cells.get(group)).strip()
            if found is None:
                counts["empty"] += 1
            elif dataset.forgotten.has(row.cells, found):
                counts[FORGOTTEN] += 1
            elif (hashed := state_key(found)) in labelled or (key and number_hash(key) in tested):
                counts["labelled already, or in a test group"] += 1
            elif hashed in seen:
                counts["repeated"] += 1
            else:
                seen.add(hashed)
                yield Record(found, [], source=name, line=row.line)
