"""Every key of params.yaml, and pydantic's errors about them in the user's terms."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from deciderflow.core.params import Params
from deciderflow.core.params.given import Key
from deciderflow.core.params.recipe import COUNTERPARTS

ANY_ID = "ID"
# Names from other trainers, which no spelling would lead to.
SYNONYMS = COUNTERPARTS | {
    "learning_rate": "train.lr",
    "num_train_epochs": "train.epochs",
    "warmup_ratio": "train.warmup_share",
    "max_length": "model.max_state_tokens",
    "gradient_accumulation_steps": "train.accumulation",
    "options": f"data.questions.{ANY_ID}.criteria",
}


def fields(model: type[BaseModel] = Params, parent: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    """Sections and the keys in them, in order."""
    for name, field in model.model_fields.items():
        if (key := (*parent, name)) != ("format",):
            yield key, field
            yield from _inner_fields(field.annotation, key)


def _inner_fields(annotation: Any, key: Key) -> Iterator[tuple[Key, FieldInfo]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield from fields(annotation, key)
    for argument in get_args(annotation):
        yield from _inner_fields(argument, (*key, ANY_ID) if get_origin(annotation) is dict else key)


def nearest(unknown: Key) -> str | None:
    """A key of like spelling in the same section, or else the same word anywhere."""
    *parent, name = unknown
    word = name.rpartition(".")[2].lower()
    keys = [key for key, _ in fields()]
    siblings = {
        key[-1]: ".".join([*parent, key[-1]])
        for key in keys
        if len(key) == len(unknown) and all(part in (own, ANY_ID) for part, own in zip(key, parent, strict=False))
    }
    anywhere = SYNONYMS | {key[-1]: ".".join(key) for key in reversed(keys)} | siblings
    for names, cutoff in ((anywhere, 1.0), (siblings, 0.6), (anywhere, 0.75)):
        if close := difflib.get_close_matches(word, names, 1, cutoff):
            return names[close[0]]
    return None


def mistakes(values: dict[str, Any]) -> Iterator[tuple[Key, str]]:
    """Every key that the models refuse, and why."""
    by_key: dict[Key, list[ErrorDetails]] = defaultdict(list)
    try:
        Params.model_validate(values)
    except ValidationError as refusal:
        for detail in refusal.errors():
            by_key[_key(detail, values)].append(detail)
    for key, details in by_key.items():
        # A union fails once for each of its kinds. The kind that got furthest is the one that was meant.
        if not (details[0]["type"].endswith(("_type", "_error")) and any(key == k[: len(key)] != k for k in by_key)):
            yield key, _explain(key, details)
    if "format" in values:
        yield ("format",), _unknown(("format",))
    yield from _booleans_as_numbers(values, by_key)


def _key(detail: ErrorDetails, node: Any) -> Key:
    """The error's place, less the names of a union's kinds that pydantic puts in it."""
    key, absent = [], detail["type"] in ("missing", "invalid_key")  # pydantic spells a key that is no text its own way
    for part in detail["loc"][: -1 if absent else None]:
        if (isinstance(node, dict) and part in node) or (isinstance(node, list) and isinstance(part, int)):
            key.append(str(part))
            node = node[part] if isinstance(node, dict) else node[int(part)]
    return (*key, str(detail["loc"][-1])) if absent else tuple(key)


def _unknown(key: Key) -> str:
    near = nearest(key)
    return f"unknown key. Did you mean `{near}`?" if near else "unknown key. `deciderflow params` lists the keys."


def _explain(key: Key, details: list[ErrorDetails]) -> str:
    kinds, given = {detail["type"] for detail in details}, details[0]["input"]
    if kinds & {"extra_forbidden", "invalid_key"}:
        return _unknown(key)
    if "missing" in kinds:
        return "this key is required. `deciderflow params` says what it takes."
    if "model_type" in kinds:
        return f"should hold indented `key: value` lines, not {given!r:.60}."
    if "value_error" in kinds:
        return next(each["msg"] for each in details if each["type"] == "value_error").removeprefix("Value error, ")
    wanted = " or ".join(dict.fromkeys(detail["msg"].partition(" should ")[2] or detail["msg"] for detail in details))
    quotable = kinds & {"string_type", "invalid-json-value"} and not isinstance(given, dict | list | None)
    return f"should {wanted}, not {given!r:.60}." + (" Put it in quotes." if quotable else "")


def _booleans_as_numbers(values: dict[str, Any], told: dict[Key, Any]) -> Iterator[tuple[Key, str]]:
    """pydantic would read `patience: true` as 1."""
    for key, field in fields():
        section = values.get(key[0])
        numeric = field.annotation in (int, float, int | None, float | None)
        if numeric and key not in told and isinstance(section, dict) and isinstance(section.get(key[-1]), bool):
            yield key, "should be a number, not true or false."
