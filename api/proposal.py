"""What `init` proposes for a user's data and hardware."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic import JsonValue

from deciderflow.core.data.records import NONE, Record
from deciderflow.core.data.tables import Table, is_empty
from deciderflow.core.data.text import normalise
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import as_text
from deciderflow.core.params.defaults import MANY_ROWS, RAW, Situation, default_value
from deciderflow.core.params.model import TO_ENCODER, ModelParams
from deciderflow.core.prompts import MAX_LEVELS, MAX_OPTIONS, render_state
from deciderflow.models.kinds import KINDS
from deciderflow.stages.prepare_data.columns import TRUTH, as_number
from deciderflow.stages.prepare_data.dataset import Dataset
from deciderflow.stages.prepare_data.table_labels import split_labels, written_list

RAW_BASE = ModelParams().base
WORTHWHILE_GAIN = 4  # what schema_first must save to make up for the stock calls that cannot read it
SMALL_CARD = 11 * 2**30
SCALES = [
    ["none", "very low", "low", "normal", "medium", "moderate", "high", "very high", "urgent", "critical"],
    ["very negative", "negative", "neutral", "positive", "very positive"],
]
# Numbers are as often the names of classes as they are levels, so only the column's name makes them a score.
RANKED = re.compile(r"rating|score|stars|level|grade|priority|severity|urgency|satisfaction|csat")


def gpu_memory() -> int:
    """In bytes, and 0 without a CUDA device."""
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def base_for(memory: int) -> str:
    return RAW_BASE if not memory else "Mapika/decider-0.8b" if memory < SMALL_CARD else "Mapika/decider-2b"


def model_lines(kind: str | None, dataset: Dataset, rows: int) -> Iterator[str]:
    """No default makes these choices: hardware must not change a result, nor data the calls that serve it."""
    fixed, memory = dataset.labels.fixed, gpu_memory()
    if kind and not KINDS[kind].ANSWERS_ANY:
        if not fixed.complete:
            raise UserError(f"--kind {kind}: the questions differ by record, so use --kind decoder.")
        best = default_value(KINDS[kind].DEFAULTS, Situation("", "", "", MANY_ROWS), "model.base")
        yield from [
            "model:",
            f"  kind: {kind}",
            *([f"  base: {best}  # the larger base, which costs this GPU nothing"] if memory else []),
        ]
    elif (base := base_for(memory)) != RAW_BASE:
        yield from ["model:", f"  base: {base}  # a released decision model that suits this GPU"]
    elif fixed.complete:
        if kind is None:
            yield "# With fixed questions and no GPU, an encoder is likely to be as accurate, and trains in seconds."
            yield f"# To use one, {TO_ENCODER}"
        batch_size = default_value(
            KINDS["decoder"].DEFAULTS, Situation(RAW, "lora", "state_first", rows), "train.batch_size"
        )
        gain = schema_first_gain((record for record, _, _ in dataset), fixed.questions, batch_size)
        if gain >= WORTHWHILE_GAIN:
            yield "model:"
            yield f"  # With the options first, a batch computes them once: about {gain:.0f} times less work here."
            yield "  # The model then needs the calls on its card. Every stock decider-ai call reads state_first."
            yield "  layout: schema_first"


@dataclass
class _Cells:
    classes: dict[str, str] = field(default_factory=dict)
    lists: bool = False
    empty: bool = False

    def add(self, cell: JsonValue) -> None:
        if cell == NONE:
            return
        if is_empty(cell):
            self.empty = True
        elif written_list(cell) is not None:
            self.lists = True
        elif len(self.classes) <= MAX_OPTIONS:
            self.classes.setdefault(normalise(as_text(cell)), as_text(cell).strip())


def propose_questions(table: Table, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """`data.questions`. A choice gets no criteria, so that next week's new label becomes an option by itself."""
    columns = {label: (table.column(label), _Cells()) for label in labels}
    for row in table.rows:
        for column, cells in columns.values():
            cells.add(row.cells.get(column))
    return {label: _question(label, cells) for label, (_, cells) in columns.items()}


def _question(column: str, cells: _Cells) -> dict[str, Any]:
    subject, classes = normalise(column.replace("_", " ")), cells.classes
    separator = next((each for each in ";|," if _joins_labels(classes, each)), None)
    if cells.lists or separator:
        question: dict[str, Any] = {"type": "multilabel", "instructions": f"Is {{label}} among the {subject}?"}
        question |= {"separator": separator} if separator else {}
        return question | ({"empty_means_none": False} if cells.empty else {})
    if classes.keys() <= TRUTH.keys():
        return {"type": "noul", "instructions": f'Does "{subject}" apply?'}
    score = {"type": "score", "instructions": f"What is the {subject}?"}
    if RANKED.search(subject) and len(classes) <= MAX_LEVELS and None not in map(as_number, classes):
        return score
    for scale in SCALES:
        if len(classes) > 2 and classes.keys() <= set(scale):
            return score | {"criteria": [classes[level] for level in scale if level in classes]}
    return {"type": "choice", "instructions": f"Which {subject} fits best?"}


def _joins_labels(cells: Collection[str], separator: str) -> bool:
    """The parts of joined labels recur in other company. Those of a name such as `Tax, VAT` do not."""
    parts = Counter(part for cell in cells for part in set(split_labels(cell, separator)))
    joined = {part for cell in cells if separator in cell for part in split_labels(cell, separator)}
    return len(joined) > 1 and sum(parts[part] > 1 for part in joined) >= 0.75 * len(joined)


def schema_first_gain(records: Iterable[Record], questions: Mapping[str, Any], batch_size: float) -> float:
    """How many times less work it is with the schema first. Characters stand in for tokens, to spare a download."""
    heading, option = 30, 14  # in characters: the tokens around a state or question, and around each option
    schemas = {id: heading + len(each.key) + option * len(each.names) for id, each in questions.items()}
    state_first = schema_first = 0.0
    for record in islice(records, 2000):
        state = heading + len(render_state(record.state))
        schema = sum(schemas[decision.id] for decision in record.decisions)
        state_first += state + schema
        schema_first += state * len(record.decisions) + schema / batch_size
    return state_first / schema_first
