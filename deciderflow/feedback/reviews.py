"""A label as a person or a helpdesk sends it, and its options as the models spell them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, ValidationError
from ruamel.yaml import YAML

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.ids import checked_id
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.given import edit_params
from deciderflow.core.params.sections import DataParams, QuestionParams
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, is_invisible, listed, normalise, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.labels import LONGEST_LABEL, LabelColumn, label_columns, split_labels, written_list
from deciderflow.data.prompts import MAX_OPTIONS
from deciderflow.data.records import NONE
from deciderflow.data.tables.table import is_empty
from deciderflow.feedback.store import current_dataset

Name = Annotated[str, BeforeValidator(checked_id)]


class Label(Frozen):
    model_config = ConfigDict(strict=True)

    id: Name = Field(description="The decision's.")
    answers: dict[str, JsonValue] = Field(min_length=1, description="An option by question id. Null skips a check.")
    author: Name = "unknown"
    blind: bool = Field(False, description="The person did not see the model's answer.")

    @classmethod
    def of(cls, given: Any) -> Self:
        try:
            return cls.model_validate({**given, "author": given.get("author") or "unknown"})
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            raise UserError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        except (TypeError, AttributeError):
            raise UserError("A label is an object with `id` and `answers`.") from None


class Refusal(Frozen):
    index: int = Field(description="The label's place among those sent, from 0.")
    id: str | None
    message: str


class Receipt(Frozen):
    accepted: int = Field(description="How many labels are now on disk.")
    errors: list[Refusal] = Field(description="The others.")


class Offer(NamedTuple):
    """What a labeller is asked in one column. It depends on no answer, so it gives none away."""

    id: str  # the key of a label's `answers`
    type: str  # choice, noul, score or multilabel
    instructions: str
    options: dict[str, str]  # in a fixed order, each with its description or with ""
    questions: list[str]  # the ids under which the store keeps its checks and labels

    @property
    def takes_new_options(self) -> bool:
        return self.type in ("choice", "multilabel")


class Options:
    """Those of any of the models, and those that `criteria` lists, so that a new option can be taught."""

    def __init__(self, root: Path, data: DataParams, models: Iterable[Mapping[str, Question]]) -> None:
        self._columns: dict[str, LabelColumn] = {}
        self._on_sheets: dict[str, LabelColumn] = {}
        self._asked: dict[str, Question] = {}
        self._data, self._aliases = data, data.aliases
        for questions in models:
            self._asked |= questions
            for name, question in questions.items():
                served = (self.today(name, question.label_of(option)) for option in question.names)
                params = QuestionParams(type=question.type)
                _merge(self._columns, LabelColumn(name, params, {label: label for label in served}))
            for column in label_columns(root, data, questions):
                if asked := questions.get(column.question or ""):
                    spelt = {key: self.today(column.id, asked.label_of(name)) for key, name in column.options.items()}
                    column = replace(column, options=spelt)
                _merge(self._columns, column)
                _merge(self._on_sheets, column)
        self.questions = set(self._asked)

    @property
    def columns(self) -> list[LabelColumn]:
        """For a sheet, with each option spelt once."""
        return list(self._on_sheets.values())

    @cached_property
    def offers(self) -> dict[str, Offer]:
        """By the id of each column. `read` takes any of their options, (none), and a list for a multilabel."""
        return {column.id: self._offer(column) for column in self.columns}

    def today(self, question: str, name: str) -> str:
        """The present name of a stored label or answer. It is (none) where that option is retired."""
        return self._aliases.option(question, name)

    def read(self, answers: Mapping[str, JsonValue]) -> dict[str, str | None]:
        """By question id, with None for one that was skipped."""
        found: dict[str, str | None] = {}
        for name, cell in answers.items():
            # A multilabel's question has an old and a new id, and the models may have either.
            ids = [id for id in self._asked if self._aliases.question(id) == self._aliases.question(name) != NONE]
            if (column := self._columns.get(name) or self._columns.get(next(iter(ids), ""))) is None:
                raise UserError(f"There is no question {quoted(name)}. The questions are {listed(self._columns)}.")
            if cell is None or (column.question and is_empty(cell)):
                found |= dict.fromkeys([*column.questions, *ids])
            elif column.question:
                label = column.labels(cell, "answers")[column.id]
                found |= {id: label for id in [column.id, *ids] if found.get(id) != "true"}  # in a merge, a yes wins
            else:
                found |= column.labels(cell, "answers")
        return found

    def _offer(self, column: LabelColumn) -> Offer:
        own, asked = self._data.questions.get(column.id), self._asked.get(column.id)
        source = own or asked or column.params
        described = own.declared if own else source.criteria if isinstance(source.criteria, dict) else {}
        options = {
            spelling: as_text(described.get(name if column.params.type == "noul" else spelling))
            for spelling, name in column.options.items()
            if spelling != NONE
        }
        return Offer(column.id, column.params.type, as_text(source.instructions), options, column.questions)


def accept_option(workspace: Workspace, question: str, name: str) -> None:
    """List a new option in params.yaml. It is a valid label at once, and the next run's model can answer it."""
    data, name = given_params(workspace).data, " ".join(name.split())
    if (params := data.questions.get(question)) is None or params.type not in ("choice", "multilabel"):
        raise UserError(f"Only a choice or a multilabel of params.yaml can gain an option, and {question} is neither.")
    if is_invisible(name) or not name.isprintable() or len(name) > LONGEST_LABEL or normalise(name) == NONE:
        raise UserError(f"{quoted(name)} cannot be an option. Give it a plain name of at most {LONGEST_LABEL} letters.")
    parts = split_labels(name, params.separator) if params.type == "multilabel" else written_list(name)
    if parts not in (None, [name]):
        raise UserError(f"{quoted(name)} would be read as a list. Leave out the brackets and `{params.separator}`.")
    if normalise(today := params.today(name)) != normalise(name):
        fate = "was retired" if today == NONE else f"now counts as {quoted(today)}"
        raise UserError(f"{quoted(name)} {fate}, by `aliases` in params.yaml. Choose another name, or take that out.")
    known = list(params.declared) or _options_in_data(workspace, data, question)
    if normalise(name) in map(normalise, known):
        if not params.criteria:  # only the data has it so far, and no model
            _list_options(workspace, question, known)
        return
    if params.type == "choice" and len(known) >= MAX_OPTIONS:
        raise UserError(f"{question} has {MAX_OPTIONS} options, and can take no more. Merge some with `aliases`.")
    if params.type == "multilabel" and params.criteria:  # cells with a 0 or 1 for each label would lack a position
        longer = params.model_copy(update={"criteria": [*params.written, name]})
        _options_in_data(workspace, data.model_copy(update={"questions": {question: longer}}), question)
    _list_options(workspace, question, [name] if params.criteria else [*known, name])


def _options_in_data(workspace: Workspace, data: DataParams, id: str) -> list[str]:
    with current_dataset(workspace, data) as dataset:
        (column,) = (own for own in label_columns(workspace.root, data, dataset.labels.fixed.questions) if own.id == id)
    return list(column.options)


def _list_options(workspace: Workspace, id: str, names: list[str]) -> None:
    """At the end of `criteria`, in place, so that the comments stay."""
    (yaml := YAML()).preserve_quotes = True
    questions = yaml.load(workspace.params_file.read_text(encoding="utf-8-sig"))["data"]["questions"]
    own = next(params for key, params in questions.items() if as_text(key) == id)
    if not own.get("criteria"):
        own["criteria"] = names
    elif isinstance(own["criteria"], dict):
        own["criteria"].update(dict.fromkeys(names))
    else:
        own["criteria"].extend(names)
    edit_params(workspace, {"data.questions": questions})


def _merge(columns: dict[str, LabelColumn], column: LabelColumn) -> None:
    known = columns.get(column.id, column)
    options = known.options | column.options | known.options  # the earlier model's order and meaning
    columns[column.id] = replace(column, options=options, former=known.former | column.former)
