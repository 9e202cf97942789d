"""The `search` section of params.yaml, and the search's budget."""

import math
from typing import Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.params.sections import ModelParams, TrainParams
from deciderflow.core.text import nearest

SECTIONS: dict[str, type[Frozen]] = {"model": ModelParams, "train": TrainParams}
UNSEARCHED = ("train.score_test", "train.resume_from")


class Range(Frozen):
    low: int | float = Field(description="The least value of a range.")
    high: int | float = Field(description="Its greatest.")
    log: bool = Field(False, description="Draw evenly on a logarithmic scale, as suits a learning rate.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be at most `high`, and above 0 with `log`")
        return self


class SearchParams(Frozen):
    space: dict[str, list[JsonValue] | Range] = Field(
        {},
        description="By `model` or `train` key, as in `train.lr`: a list of values, or a range. "
        "Empty: kinds, bases, methods and rates that usually do well.",
    )
    metric: Literal["accuracy", "balanced_accuracy", "loss"] = Field(
        "accuracy", description="`balanced_accuracy` counts each class alike. `loss` is the calibrated log loss."
    )
    max_latency_ms: float | None = Field(None, gt=0, description="The longest that the winner may take for one record.")
    stock_only: bool = Field(False, description="Try only models that stock decider-ai serves.")
    scheduler: str | None = Field(
        None, pattern=r"^\w+://\S+$", description="A Dask scheduler's address, whose workers then run the trials."
    )

    @field_validator("space")
    @classmethod
    def _check_space(cls, space: dict[str, list[JsonValue] | Range]) -> dict[str, list[JsonValue] | Range]:
        known = [f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields]
        for key, values in space.items():
            if key in UNSEARCHED:
                raise ValueError(f"`{key}` cannot be searched")
            if key not in known:
                raise ValueError(f"`{key}` is no key of `model` or `train`. Did you mean `{nearest(key, known)}`?")
            if values == []:
                raise ValueError(f"`{key}` has no values")
            section, name = key.split(".")
            for value in values if isinstance(values, list) else (values.low, values.high):
                try:
                    SECTIONS[section].model_validate({name: value})
                except ValidationError as refusal:
                    raise ValueError(f"`{key}` cannot be {value!r}: {refusal.errors()[0]['msg']}") from None
        return space


def check_budget(minutes: float | None, trials: int | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"--minutes {minutes:g}: give a time above 0, such as 10.")
    if trials is not None and trials < 1:
        raise UserError(f"--trials {trials}: give 1 or more.")
