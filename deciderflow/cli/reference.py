"""The list of parameters, plain and as docs/parameters.md, from the models' fields."""

import json
import textwrap
from collections.abc import Iterator
from datetime import date
from itertools import groupby
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from deciderflow.core.params.defaults import COUNTERPARTS, IMPLIED
from deciderflow.core.params.settings import fields
from deciderflow.models.kinds import KINDS

TYPE_NAMES = {
    int: "integer",
    float: "number",
    str: "text",
    bool: "true or false",
    list: "list",
    dict: "map",
    date: "date",
    NoneType: "null",
}
BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
OPENING = """# Parameters

Every key of `params.yaml`. Only `data` is required. A value comes from the first of these that has it:

1. `--set KEY=VALUE` on the command line, or the deployment's `overrides`
2. `params.yaml`
3. [the upstream recipe](#the-upstream-recipe), where `recipe.mode` is set
4. the default, which for a few keys [follows the model and the data](#defaults-that-follow-the-model-and-the-data)

`deciderflow doctor` shows each value with its source. `deciderflow params` prints this list, and
`deciderflow params --markdown > docs/parameters.md` writes this page."""


class Entry(NamedTuple):
    key: str
    values: str
    default: str
    meaning: str


def reference_page() -> str:
    parts = [OPENING]
    for section, members in groupby(entries(), key=lambda entry: entry.key.partition(".")[0]):
        rows = [[f"`{entry.key}`", *entry[1:]] for entry in members]
        parts += [f"## {section}", _table(["Key", "Values", "Default", "Meaning"], rows)]
    recipe = [[f"`--{flag}`", f"`{key}`"] for flag, key in COUNTERPARTS.items()]
    parts += [
        "## Defaults that follow the model and the data",
        "For each key, the first line that applies gives its default. A released checkpoint is a base that has a "
        "`decider_config.json`, and any other is raw. The rows are those in `data.train`, or `train.max_records`. "
        "The default base, and a decoder's `calibrate.encoder`, are chosen at the first run and then "
        "[kept](guides/training.md#the-base).",
        _table(["Kind", "Where", "Values"], list(_following_defaults())),
        "A folder that deciderflow trained passes on its own `layout`, `max_state_tokens`, `label_rows`, "
        "`pooling_depth` and `shuffle_options`. It counts as a raw base if its label rows came from a probe.",
        "## The upstream recipe",
        "`recipe.mode` takes the flags that the script gives decider-ai's trainer, and that trainer's defaults for the "
        f"rest. It also implies {_assignments(IMPLIED)}. It leaves `model.base` alone. Your `train.batch_size` "
        "replaces the recipe's `batch_tokens` and `accumulation`, and your `train.warmup_share` its "
        "`warmup_steps`.",
        _table(["Upstream flag", "Key"], recipe),
    ]
    return "\n\n".join(parts)


def entries() -> Iterator[Entry]:
    for parts, field in fields():
        if len(parts) > 1:
            key = ".".join(parts)
            yield Entry(key, _values(field), _default(key, field), field.description or "")


def plain_lines() -> Iterator[str]:
    for entry in entries():
        yield f"{entry.key}  ({entry.values}; default: {entry.default})".replace("`", "")
        yield textwrap.fill(entry.meaning, 110, initial_indent="    ", subsequent_indent="    ")
    yield "\nDefaults that follow the model and the data. For each key, the first line that applies wins."
    for kind, conditions, values in _following_defaults():
        yield f"    {kind}, {conditions}: {values}".replace("`", "")


def _following_defaults() -> Iterator[list[str]]:
    for name, kind in KINDS.items():
        for default in kind.DEFAULTS:
            yield [name, default.conditions or "always", _assignments(default.values)]


def _default(key: str, field: FieldInfo) -> str:
    if any(key in default.values for kind in KINDS.values() for default in kind.DEFAULTS):
        return f"by model and data, else {_shown(field.default)}"
    return "none, it is required" if field.is_required() else _shown(field.default)


def _shown(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(f"`{key}: {_shown(value).strip('`')}`" for key, value in values.items())


def _values(field: FieldInfo) -> str:
    kinds = list(dict.fromkeys(_kinds(field.annotation)))
    bounds = [
        f"{sign} {getattr(bound, name)}"
        for bound in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(bound, name)
    ]
    if bounds:
        kinds[0] += " " + " and ".join(bounds)
    return "any" if "any" in kinds else ", ".join(kinds)


def _kinds(annotation: Any) -> Iterator[str]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        for argument in arguments:
            yield from _kinds(argument)
    elif origin is Annotated:
        yield from _kinds(arguments[0])
    elif origin is Literal:
        yield from map(_shown, arguments)
    else:
        yield TYPE_NAMES.get(origin or annotation, "any")


def _table(heads: list[str], rows: list[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
