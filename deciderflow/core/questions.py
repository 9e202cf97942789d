"""Typed questions, as /v1/systemone takes them."""

import json
from functools import cached_property
from typing import Any, Literal

from pydantic import JsonValue

from deciderflow.core.files import Frozen
from deciderflow.core.text import as_text

QuestionType = Literal["choice", "noul", "score"]
Layout = Literal["state_first", "schema_first"]


class Question(Frozen):
    type: QuestionType
    instructions: JsonValue = None
    # A choice's options, as a list or with descriptions; a score's levels, as a list; a noul's descriptions.
    criteria: dict[str, JsonValue] | list[JsonValue] | None = None
    # False keeps a score's levels in one row, even for a model that isolates them.
    isolated: bool | None = None

    @cached_property
    def names(self) -> list[str]:
        """The options' names, in the order of their letters."""
        if self.type == "noul":
            return ["false", "true"]
        criteria = self.criteria or []
        return [str(name) for name in (criteria if self.type == "choice" else range(len(criteria)))]

    @cached_property
    def key(self) -> str:
        """Equal for two questions only when they have the same options in the same order."""
        return self.model_dump_json(exclude_none=True)

    @cached_property
    def meaning(self) -> str:
        """Equal for two questions that differ only in the order of a choice's options."""
        listed = self.type == "choice" and isinstance(self.criteria, list)
        criteria = dict.fromkeys(self.names) if listed else self.criteria
        if self.type == "noul" and isinstance(criteria, dict):
            criteria = {name: text for name, text in criteria.items() if text not in (None, "")} or None
        return json.dumps([self.type, self.instructions, criteria], sort_keys=True)

    def label_of(self, name: str) -> str:
        """An option as the user wrote it: a score's level by its words, since its number counts from 0."""
        if self.type == "score" and isinstance(self.criteria, list) and name in self.names:
            return as_text(self.criteria[int(name)])
        return name

    def request(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)
