"""The questions and the model that `init` proposes for a user's data and hardware."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic import JsonValue

from deciderflow.api.column_roles import spoken
from deciderflow.core.environment import may_have_gpu
from deciderflow.core.errors import UserError
from deciderflow.core.params.defaults import LARGE_BASE, RAW, SMALL_BASE, Situation, default_value
from deciderflow.core.text import as_text, listed, normalise, quoted
from deciderflow.core.workspace import template
from deciderflow.data.dataset import Dataset
from deciderflow.data.labels import DECIMAL_COMMA, NO_NUMBER, TRUTH, as_number, split_labels, written_list
from deciderflow.data.language import FOREIGN_SHARE, foreign_share
from deciderflow.data.prompts import MAX_LEVELS, MAX_OPTIONS, render_state
from deciderflow.data.records import NONE, Record
from deciderflow.data.tables.objects import responses
from deciderflow.data.tables.schema import Schema
from deciderflow.data.tables.table import Table, is_empty
from deciderflow.models.kinds import KINDS

WORTHWHILE_GAIN = 4  # what schema_first must save to make up for the stock calls that cannot read it
SMALL_CARD = 11 * 2**30
TYPES = ("choice", "noul", "score", "multilabel")
SCALES = [
    ["none", "very low", "low", "normal", "medium", "moderate", "high", "very high", "urgent", "critical"],
    ["lowest", "low", "medium", "high", "highest"],
    ["trivial", "minor", "normal", "moderate", "major", "severe", "critical", "blocker"],
    ["very negative", "negative", "neutral", "positive", "very positive"],
    ["terrible", "very poor", "very bad", "poor", "bad", "fair", "average", "ok", "good", "very good", "excellent"],
    ["strongly disagree", "disagree", "neutral", "neither agree nor disagree", "agree", "strongly agree"],
    ["very dissatisfied", "dissatisfied", "neutral", "satisfied", "very satisfied"],
    ["never", "rarely", "sometimes", "often", "usually", "always"],
    ["very small", "small", "medium", "large", "very large"],
    ["none", "mild", "moderate", "severe"],
    *([f"{prefix}{level}" for level in range(5, -1, -1)] for prefix in ("p", "sev", "sev ", "sev-")),
]
# Numbers are as often the names of classes as they are levels, so only the column's name makes them a score.
RANKED = re.compile(r"(?<![a-z])(rating|score|star|level|grade|priority|severity|urgency|satisfaction|csat)s?(?![a-z])")


def gpu_memory() -> int:
    """In bytes, and 0 without a CUDA device."""
    if not may_have_gpu():  # torch takes seconds to import
        return 0
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def sample_params(kind: str | None) -> str:
    """The sample's own params.yaml is a decoder's, and all that follows its `data` section suits only that."""
    params = template("params.yaml").read_text(encoding="utf-8")
    if kind == "decoder" or (kind is None and gpu_memory()):
        return params + (f"model:\n  kind: {kind}\n" if kind else "")
    opening = re.match(r"(#.*\n)*data:\n( .*\n)+", params)
    assert opening
    return opening[0] + "".join(f"{line}\n" for line in _encoder_lines(asked=bool(kind)))


def _encoder_lines(*, asked: bool) -> Iterator[str]:
    yield "model:"
    if not asked:
        yield "  # init chose the encoder, since the questions are fixed and there is no CUDA GPU here. It trains in"
        yield "  # seconds, and learns more from few rows. For a language model, write `kind: decoder`."
    yield "  kind: encoder"


def first_model_lines(kind: str | None, dataset: Dataset) -> Iterator[str]:
    """For a start with few labels, or none."""
    if kind == "decoder" and not dataset.assignment.count("train"):
        raise UserError("--kind decoder needs labelled rows. Leave it out, since an encoder can start with none.")
    yield from ["model:", f"  kind: {kind or 'encoder'}"]
    yield from ["live:", "  retrain_after: 50  # new labels. The first ones teach most, so raise it later"]


def model_lines(kind: str | None, dataset: Dataset, rows: int, schema: Schema) -> Iterator[str]:
    """No default makes these choices: hardware must not change a result, nor data the calls that serve it."""
    fixed, memory = dataset.labels.fixed, gpu_memory()
    is_table = any(column.kind != "category" for column in schema.columns) or not schema.has_text
    if kind == "encoder" or (kind is None and fixed.complete and (is_table or not memory)):
        if not fixed.complete:
            raise UserError(f"--kind {kind}: the questions differ by record, so use --kind decoder.")
        yield from _encoder_lines(asked=bool(kind or is_table))
        if is_table and not kind:
            yield "  # An encoder reads numbers and dates as what they are. A decoder would read them as text."
        if not schema.has_text:
            yield f"  base: {SMALL_BASE}  # the smallest, since the state has no text"
        elif memory and foreign_share(record.state for record, _, _ in dataset) < FOREIGN_SHARE:
            yield f"  base: {LARGE_BASE}  # the larger base, which costs this GPU nothing"
    elif memory:
        base = "Mapika/decider-0.8b" if memory < SMALL_CARD else "Mapika/decider-2b"
        yield from ["model:", f"  base: {base}  # a released decision model that suits this GPU"]
    elif fixed.complete:
        batch_size = default_value(
            KINDS["decoder"].DEFAULTS, Situation(RAW, "lora", "state_first", rows), "train.batch_size"
        )
        gain = _schema_first_gain((record for record, _, _ in dataset), fixed.questions, batch_size)
        if gain >= WORTHWHILE_GAIN:
            yield "model:"
            yield f"  # With the options first, a batch computes them once: about {gain:.0f} times less work here."
            yield "  # The model then needs the calls on its card. Every stock decider-ai call reads state_first."
            yield "  layout: schema_first"


def _schema_first_gain(records: Iterable[Record], questions: Mapping[str, Any], batch_size: float) -> float:
    """How many times less work it is with the schema first. Characters stand in for tokens, to spare a download."""
    heading, option = 30, 14  # in characters: the tokens around a state or question, and around each option
    schemas = {id: heading + len(question.key) + option * len(question.names) for id, question in questions.items()}
    state_first = schema_first = 0.0
    for record in islice(records, 2000):
        state = heading + len(render_state(record.state))
        schema = sum(schemas[decision.id] for decision in record.decisions)
        state_first += state + schema
        schema_first += state * len(record.decisions) + schema / batch_size
    return state_first / schema_first


@dataclass
class _Cells:
    classes: dict[str, str] = field(default_factory=dict)
    lists: bool = False
    empty: bool = False

    def add(self, cell: JsonValue) -> None:
        items = written_list(cell)
        if is_empty(cell):
            self.empty = True
        elif items is not None and (len(items) != 1 or not as_text(cell).startswith(("['", '["'))):
            self.lists = True
        elif len(self.classes) <= MAX_OPTIONS and (text := as_text(items[0] if items else cell).strip()) != NONE:
            self.classes.setdefault(normalise(text), text)


def propose_questions(
    table: Table, labels: Sequence[str], types: Mapping[str, str], criteria: Collection[str] | None
) -> dict[str, dict[str, Any]]:
    """`data.questions`. A choice needs no criteria, and then takes next week's new label by itself."""
    for column, type in types.items():
        if column not in labels or type not in TYPES:
            raise UserError(f"--type {column}={type}: write a --label column, `=`, and one of {', '.join(TYPES)}.")
    if criteria and len(labels) > 1:
        raise UserError(
            "--criteria is for one --label. Make the workspace with that one, and add the others in params.yaml."
        )
    columns = {label: (table.column(label, several=True), _Cells()) for label in labels}
    for row in table.rows:
        for column, cells in columns.values():
            for cell in responses(row.cells.get(column)):
                cells.add(cell)
    questions = {}
    for label, (column, cells) in columns.items():
        repeated, named = table.columns.count(column) > 1, {normalise(option): option for option in criteria or ()}
        if not (cells.classes or cells.lists or named or types.get(label) == "noul"):
            raise UserError(
                f"No row has a label in {quoted(label)}, so its options are unknown. Name them: --criteria A,B,C. "
                f"For yes or no, give --type {shlex.quote(label)}=noul."
            )
        if cells.classes.keys() < named.keys():  # the labels so far are too few to tell its type
            cells.classes = named
        asked = _question(label, _Cells(), "multilabel") if repeated else _question(label, cells, types.get(label))
        if criteria and not (asked["type"] == "noul" and named.keys() <= TRUTH.keys()):
            asked["criteria"] = dict(criteria) if isinstance(criteria, Mapping) else list(criteria)
        questions[label] = asked
    return questions


def _question(column: str, cells: _Cells, type: str | None) -> dict[str, Any]:
    subject, classes = spoken(column.removeprefix("responses.").removesuffix(".responses")), cells.classes
    separator = next((mark for mark in ";|,#" if _joins_labels(classes, mark)), None)
    scale = _scale(subject, classes)
    match type or _type(column, subject, cells, separator, ordered=scale is not None):
        case "multilabel":
            question: dict[str, Any] = {"type": "multilabel", "instructions": f"Is {{label}} among the {subject}?"}
            question |= {"separator": separator} if separator else {}
            return question | ({"empty_means_none": False} if cells.empty else {})
        case "noul":
            prodigy = {"positive": "accept"} if classes.keys() == {"accept", "reject"} else {}
            return {"type": "noul", "instructions": f'Does "{subject}" apply?'} | prodigy
        case "score":
            levels = {"criteria": [classes[level] for level in scale if level in classes]} if scale else {}
            return {"type": "score", "instructions": f"What is the {subject}?"} | levels
    return {"type": "choice", "instructions": f"Which {subject} fits best?"}


def _scale(subject: str, classes: Collection[str]) -> list[str] | None:
    """Their order, if they are levels. Those such as `1 - High` go by their numbers."""
    if not 2 < len(classes) <= MAX_LEVELS:
        return None
    if RANKED.search(subject) and all(re.match(r"\d\W* [^\W\d]", label) for label in classes):
        return sorted(classes)
    return next((levels for levels in SCALES if set(classes) <= set(levels)), None)


def _type(column: str, subject: str, cells: _Cells, separator: str | None, *, ordered: bool) -> str:
    classes = cells.classes.keys()
    numbers = {as_number(label) for label in classes - NO_NUMBER}
    if cells.lists:
        return "multilabel"
    if classes <= TRUTH.keys():
        return "noul"
    if ordered or (RANKED.search(subject) and 1 < len(numbers) <= MAX_LEVELS and None not in numbers):
        return "score"
    if separator == "," and all(DECIMAL_COMMA.match(label) for label in classes):
        raise UserError(
            f"{quoted(column)} has labels such as {listed(classes, 2)}, which could be numbers or lists. "
            f"Say which: --type {shlex.quote(column)}=score, or =choice, or =multilabel."
        )
    return "multilabel" if separator else "choice"


def _joins_labels(cells: Collection[str], separator: str) -> bool:
    """The parts of joined labels recur in other company. Those of a name such as `Tax, VAT` do not."""
    split = [split_labels(cell, separator) for cell in cells]
    parts = Counter(part for labels in split for part in set(labels))
    joined = {part for labels in split if len(labels) > 1 for part in labels}
    return len(joined) > 1 and sum(parts[part] > 1 for part in joined) >= 0.75 * len(joined)
