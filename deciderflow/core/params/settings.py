"""The user's values laid over the defaults, and pydantic's errors about them in the user's terms."""

import copy
import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from deciderflow.core.findings import Refusal, error
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import COUNTERPARTS
from deciderflow.core.params.given import COMMAND_LINE, FILE, Given, Key

Layers = Mapping[str, Mapping[str, Any]]  # values by dotted key, under their source's name; the earlier source wins
DEFAULT = "default"
# Where both are set the second silences the first, so it must give way when its source ranks lower.
RIVALS = (("batch_size", "batch_tokens"), ("warmup_share", "warmup_steps"))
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


@dataclass(frozen=True)
class Settings:
    params: Params
    given: Given
    supplied: dict[str, str]  # the source of each key that a layer gave

    def source(self, key: str) -> str:
        return self.supplied.get(key) or self.given.source(tuple(key.split("."))) or DEFAULT

    def is_chosen(self, key: str) -> bool:
        return self.source(key) in (COMMAND_LINE, FILE)

    def about(self, key: str, message: str) -> str:
        if self.is_chosen(key):
            return self.given.about(tuple(key.split(".")), message)
        return f"{key} ({self.source(key)}): {message}"


def resolve(given: Given, layers: Layers) -> Settings:
    values = {name: dict(section) if isinstance(section, dict) else section for name, section in given.values.items()}
    supplied = {}
    for source, layer in layers.items():
        for key, value in layer.items():
            section, name = key.split(".")
            if name not in values.setdefault(section, {}):
                values[section][name], supplied[key] = value, source
    if found := sorted(_mistakes(values), key=lambda mistake: given.lines.get(mistake[0], 0)):
        raise Refusal(
            error(f"{name} ({supplied[name]}): {why}" if (name := ".".join(key)) in supplied else given.about(key, why))
            for key, why in found
        )
    _settle_rivals(values.get("train", {}), given, supplied)
    return Settings(Params.model_validate(values), given, supplied)


def without_mistakes(given: Given) -> Settings | None:
    """What is left once the refused keys are dropped, so that its faults are told in the same breath."""
    values = copy.deepcopy(given.values)
    for key, _ in _mistakes(given.values):
        if len(key) > 1 and isinstance(values.get(key[0]), dict):
            values[key[0]].pop(key[1], None)
        else:
            values.pop(key[0], None)
    with suppress(Refusal):
        return resolve(replace(given, values=values), {})
    return None


def _settle_rivals(train: dict[str, Any], given: Given, supplied: dict[str, str]) -> None:
    ranks = [COMMAND_LINE, FILE, None]
    for weak, strong in RIVALS:
        if ranks.index(given.source(("train", weak))) < ranks.index(given.source(("train", strong))):
            # A recipe's accumulation is a part of its batch.
            batch = ["accumulation"] if strong == "batch_tokens" and "train.accumulation" in supplied else []
            for name in (strong, *batch):
                if train.pop(name, None) is not None:
                    supplied[f"train.{name}"] = f"yields to train.{weak}"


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


def _nearest(unknown: Key) -> str | None:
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


def _mistakes(values: dict[str, Any]) -> Iterator[tuple[Key, str]]:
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
    near = _nearest(key)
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
        return next(detail["msg"] for detail in details if detail["type"] == "value_error").removeprefix(
            "Value error, "
        )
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
