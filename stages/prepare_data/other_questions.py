"""`data.retention` and `data.replay`: labelled records that ask what the base could answer before its tuning."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from deciderflow.core.data.identity import state_key
from deciderflow.core.data.records import Decision, Record
from deciderflow.core.data.text import counted
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams
from deciderflow.core.prompts import parse_question
from deciderflow.core.workspace import OTHER_QUESTIONS, OtherQuestions
from deciderflow.stages.prepare_data.dataset import Dataset
from deciderflow.stages.prepare_data.sources import Remarks, read_entries


def other_records(
    root: Path, files: Mapping[OtherQuestions, Sequence[str]], dataset: Dataset
) -> Iterator[tuple[OtherQuestions, list[Record]]]:
    """No replayed state is one that the model is tested on."""
    tested = {state_key(record.state) for record, split, _ in dataset if split != "train"} if files else set()
    for name in filter(files.__contains__, OTHER_QUESTIONS):
        records = list(_read(root, name, files[name], dataset))
        if name == "retention":
            tested |= {state_key(record.state) for record in records}
        elif len(kept := [record for record in records if state_key(record.state) not in tested]) < len(records):
            left_out, records = counted(len(records) - len(kept), "record"), kept
            dataset.notes.append(f"data.replay: left out {left_out} whose state the model is tested on.")
        if not records:
            raise UserError(f"data.{name}: no labelled record is left in it. Name another file, or remove the key.")
        yield name, records


def _read(root: Path, name: str, files: Sequence[str], dataset: Dataset) -> Iterator[Record]:
    remarks = Remarks([], dataset.notes)
    try:
        for entry in read_entries(root, {"train": files}, (), DataParams(train=list(files)), remarks):
            decisions = [Decision(id, parse_question(key), *label) for id, (key, *label) in entry.labels.items()]
            yield Record(entry.state, decisions, str(state_key(entry.state)), entry.source, entry.line)
    except UserError as error:
        reason = str(error).partition(" Name its state and label columns")[0]
        raise UserError(f"data.{name} takes labelled /v1/systemone records: {reason}") from None
    if remarks.rows:
        dataset.notes.append(f"data.{name}: left out {counted(len(remarks.rows), 'record')} with no state or label.")
