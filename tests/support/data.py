"""prepare_data on its own, with no model and no earlier stage."""

import csv
import io
import json
from dataclasses import dataclass

from deciderflow.core.files import file_hash
from deciderflow.core.formats.base_model import Base, Conventions
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.inputs import DataFile, PrepareDataInput
from deciderflow.core.params.sections import DataParams
from deciderflow.core.workspace import SPLITS, Workspace
from deciderflow.data.record_files import open_split
from deciderflow.data.records import fixed_questions
from deciderflow.stages import prepare_data

ROOMY = Conventions(max_state_tokens=10**8)  # so that no tokenizer is needed


@dataclass
class Prepared:
    summary: DataSummary
    questions: dict
    complete: bool
    splits: dict
    aside: list

    @property
    def records(self):
        return sorted((record for split in self.splits.values() for record in split), key=lambda r: (r.source, r.line))

    @property
    def labels(self):
        return [{decision.id: decision.label for decision in record.decisions} for record in self.records]

    @property
    def notes(self):
        return "\n".join(self.summary.notes)


def prepare(root, base="", conventions=ROOMY, **data):
    workspace, params = Workspace(root), DataParams(**data)
    names = {split: [data[split]] if isinstance(data.get(split), str) else data.get(split, []) for split in SPLITS}
    extra = data.keys() & {"added", "unlabelled", "model_labelled"}
    PrepareDataInput(
        code="",
        data=params,
        files={
            split: [DataFile(path=name, sha256=file_hash(root / name)) for name in names[split]] for split in SPLITS
        },
        **{key: [DataFile(path=data[key], sha256=file_hash(root / data[key]))] for key in extra},
        base=Base(name=str(base), is_folder=True, revision="", decider_config=None),
        conventions=conventions,
    ).write(workspace.inputs("prepare_data"))
    prepare_data.run(workspace)
    fixed = fixed_questions(workspace)
    return Prepared(
        DataSummary.read(workspace.data / "summary.json"),
        fixed.questions,
        fixed.complete,
        {split: list(open_split(workspace, split)) for split in SPLITS},
        [json.loads(line) for line in (workspace.data / "set_aside.jsonl").read_bytes().splitlines()],
    )


def csv_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write_csv(path, rows, header=("text", "label")):
    path.write_text(csv_text([header, *rows]), encoding="utf-8")
    return path.name


def numbered(labels, times=20):
    """Rows with states of their own, and enough of each label to reach the training set."""
    return [(f"ticket {number}", label) for number, label in enumerate(list(labels) * times)]


def asking(type="choice", **question):
    return {"state": "text", "questions": {"label": {"type": type, "instructions": "Which?", **question}}}


def prepare_rows(root, rows, type="choice", **question):
    return prepare(root, train=write_csv(root / "t.csv", rows), **asking(type, **question))
