"""A label as a person or a helpdesk sends it, and its options as the models spell them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.ids import checked_id
from deciderflow.core.params.sections import DataParams, QuestionParams
from deciderflow.core.questions import Question
from deciderflow.core.text import listed, quoted
from deciderflow.data.labels import LabelColumn, label_columns
from deciderflow.data.tables.table import is_empty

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


class Options:
    """Those of any of the models, and those that `criteria` lists, so that a new option can be taught."""

    def __init__(self, root: Path, data: DataParams, models: Iterable[Mapping[str, Question]]) -> None:
        self._columns: dict[str, LabelColumn] = {}
        self._on_sheets: dict[str, LabelColumn] = {}
        self.questions: set[str] = set()
        for questions in models:
            self.questions |= questions.keys()
            for name, question in questions.items():
                served = {label: label for label in map(question.label_of, question.names)}
                _merge(self._columns, LabelColumn(name, QuestionParams(type=question.type), served))
            for column in label_columns(root, data, questions):
                if asked := questions.get(column.question or ""):
                    spelt = {spelling: asked.label_of(name) for spelling, name in column.options.items()}
                    own = data.questions.get(column.id)
                    listed_now = list(own.declared) if own and own.type == asked.type == "choice" else []
                    column = LabelColumn(column.id, column.params, {name: name for name in listed_now} | spelt)
                _merge(self._columns, column)
                _merge(self._on_sheets, column)

    @property
    def columns(self) -> list[LabelColumn]:
        """For a sheet, with each option spelt once."""
        return list(self._on_sheets.values())

    def read(self, answers: Mapping[str, JsonValue]) -> dict[str, str | None]:
        """By question id, with None for one that was skipped."""
        found: dict[str, str | None] = {}
        for name, cell in answers.items():
            if (column := self._columns.get(name)) is None:
                raise UserError(f"There is no question {quoted(name)}. The questions are {listed(self._columns)}.")
            if cell is None or (column.question and is_empty(cell)):
                found |= dict.fromkeys([name] if column.question else column.options.values())
            else:
                found |= column.labels(cell, "answers")
        return found


def _merge(columns: dict[str, LabelColumn], column: LabelColumn) -> None:
    known = columns.get(column.id)
    columns[column.id] = LabelColumn(column.id, column.params, column.options | (known.options if known else {}))
