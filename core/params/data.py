"""The `data` section."""

from pydantic import Field, JsonValue

from deciderflow.core.files import Frozen
from deciderflow.core.questions import QuestionType

Files = str | list[str]


class QuestionParams(Frozen):
    type: QuestionType = Field(description="`choice`, `noul` (yes or no) or `score`.")
    instructions: JsonValue = Field(None, description="The question, as the model reads it.")
    criteria: dict[str, JsonValue] | list[JsonValue] | None = Field(
        None, description="The options or levels, in order. A choice's default to the labels seen."
    )
    column: str | None = Field(None, description="The column of labels. Defaults to the question's id.")


class DataParams(Frozen):
    train: Files = Field(description="A file, a glob or a list of them.")
    validation: Files | None = Field(None, description="Null: split from `train`.")
    test: Files | None = Field(None, description="Null: split from `train`.")
    state: str | list[str] | None = Field(None, description="A column, or a list of columns that make a JSON state.")
    questions: dict[str, QuestionParams] = Field({}, description="The questions, by id.")
    test_share: float = Field(0.2, gt=0, lt=1, description="The share of `train` held out when `test` is null.")
    validation_share: float = Field(
        0.1, ge=0, lt=1, description="The share of `train` held out when `validation` is null."
    )
