"""pydantic's errors, in the user's terms."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from deciderflow.core.params import Params
from deciderflow.core.params.given import Key
from deciderflow.stages.validate_params.keys import fields, nearest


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
