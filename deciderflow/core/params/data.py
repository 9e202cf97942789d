"""The `data` section."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from deciderflow.core.files import Frozen
from deciderflow.core.text import as_text

Files = str | list[str]


class QuestionParams(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["choice", "noul", "score", "multilabel"] = Field(
        description="`choice`, `noul` (yes or no), `score`, or `multilabel` (a noul for each label in the column)."
    )
    instructions: JsonValue = Field(
        None, description="The question, as the model reads it. In a multilabel's, `{label}` stands for each label."
    )
    criteria: dict[str, JsonValue] | list[JsonValue] | None = Field(
        None,
        description="The options or levels in order, as a list or as a map from label to description. "
        "Null: the labels seen, which for a score must be numbers.",
    )
    column: str | None = Field(None, description="The column of labels. Defaults to the question's id.")
    positive: str | None = Field(None, description="For a noul whose two labels are not yes and no: the true one.")
    separator: str = Field(",", min_length=1, description="What stands between the labels in a multilabel's cell.")
    empty_means_none: bool = Field(
        False, description="For a multilabel: an empty cell says that no label applies, not that nobody looked."
    )

    @field_validator("criteria", mode="before")
    @classmethod
    def _name_keys(cls, criteria: Any) -> Any:
        """YAML makes numbers of the keys `1` and `2`, and a boolean of `true`."""
        if not isinstance(criteria, dict):
            return criteria
        plain = str | float | int | None
        return {as_text(key) if isinstance(key, plain) else str(key): value for key, value in criteria.items()}

    @property
    def declared(self) -> dict[str, JsonValue]:
        """The labels that `criteria` names, with their descriptions."""
        if isinstance(self.criteria, dict):
            return self.criteria
        return dict.fromkeys(map(as_text, self.criteria or []))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.declared) < len(self.criteria or []) or "" in self.declared:
            raise ValueError("criteria has an empty or repeated option. Put quotes around such as 'null' and '007'")
        if self.type == "noul" and (isinstance(self.criteria, list) or set(self.declared) - {"true", "false"}):
            raise ValueError("a noul's criteria is a map that describes `true` and `false`")
        if self.positive is not None and self.type != "noul":
            raise ValueError("only a noul takes `positive`")
        if self.type != "multilabel" and (self.empty_means_none or self.separator != ","):
            raise ValueError("only a multilabel takes `separator` and `empty_means_none`")
        return self


class DataParams(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: Files = Field(description="A file, a glob or a list of them.")
    validation: Files | None = Field(None, description="Null: split from `train`.")
    test: Files | None = Field(None, description="Null: split from `train`.")
    unlabelled: Files | None = Field(
        None, description="States with no labels, for an encoder, or for a decoder with a `train.teacher`."
    )
    retention: Files | None = Field(
        None, description="Labelled records with questions of their own, on which the report measures what tuning cost."
    )
    replay: Files | None = Field(
        None, description="More such records, mixed into a decoder's training so that it forgets less."
    )
    added: Files | None = Field(
        None, description="Rows that only ever train, since they are no random sample. `deciderflow add` sets this."
    )
    columns: list[str] | None = Field(None, min_length=1, description="The columns of files that have no header.")
    state: str | list[str] | None = Field(None, description="A column, or a list of columns that make a JSON state.")
    questions: dict[str, QuestionParams] = Field(
        {}, description="The questions, by id. Leave out for records that carry their own."
    )
    group: str | None = Field(None, description="An id or group column. Rows with one value share a split.")
    group_near_duplicates: bool = Field(
        True,
        description="Copies of one message, with other numbers, names or signatures, share a split and count once.",
    )
    time: str | None = Field(None, description="A column of dates. The newest rows are then the test set.")
    time_format: str | None = Field(None, description="How `time` is written, such as `%d/%m/%Y`. Null: ISO 8601.")
    test_from: date | None = Field(None, description="The first day of the test period. Null: by `test_share`.")
    test_share: float = Field(0.2, gt=0, lt=1, description="The share of `train` held out when `test` is null.")
    validation_share: float = Field(
        0.1, ge=0, lt=1, description="The share of `train` held out when `validation` is null."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.questions and not self.state:
            raise ValueError("`state` is missing: name the column that the model reads")
        if (self.test_from or self.time_format) and not self.time:
            raise ValueError("`test_from` and `time_format` need `time`, the column of dates")
        if self.time and self.test:
            raise ValueError("`time` and `test` both choose the test set: keep one")
        return self
