"""`deciderflow params` and docs/parameters.md, both from the models' fields."""

import json
import textwrap
from collections.abc import Iterator
from datetime import date
from itertools import groupby
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from deciderflow.stages.validate_params.defaults import BY_BASE, COUNTERPARTS, IMPLIED
from deciderflow.stages.validate_params.keys import fields

KINDS = {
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
BY_BASE_KEYS = list(next(iter(BY_BASE.values())))
OPENING = """# Parameters

Every key of `params.yaml`. Only `data` is required. A value comes from the first of these that has it:

1. `--set KEY=VALUE` on the command line, or the deployment's `overrides`
2. `params.yaml`
3. [the upstream recipe](#the-upstream-recipe), where `recipe.mode` is set
4. the default, which for a few keys [follows the base and the method](#defaults-by-base-and-method)

`deciderflow doctor` shows each value with its source. `deciderflow params` prints this list, and
`deciderflow params --markdown > docs/parameters.md` writes this page."""


class Entry(NamedTuple):
    key: str
    values: str
    default: str
    meaning: str


def print_reference(markdown: bool = False) -> None:
    print(reference_page() if markdown else "\n".join(_plain_lines()))


def reference_page() -> str:
    parts = [OPENING]
    for section, members in groupby(entries(), key=lambda entry: entry.key.partition(".")[0]):
        rows = [[f"`{entry.key}`", *entry[1:]] for entry in members]
        parts += [f"## {section}", _table(["Key", "Values", "Default", "Meaning"], rows)]
    by_base = [[*case, *(_shown(values[key]) for key in BY_BASE_KEYS)] for case, values in BY_BASE.items()]
    recipe = [[f"`--{flag}`", f"`{key}`"] for flag, key in COUNTERPARTS.items()]
    implied = ", ".join(f"`{key}: {_shown(value).strip('`')}`" for key, value in IMPLIED.items())
    parts += [
        "## Defaults by base and method",
        "A released checkpoint is a base that has a `decider_config.json`. A folder that deciderflow trained passes on "
        "its own `layout`, `max_state_tokens`, `label_rows`, `pooling_depth` and `shuffle_options`, and takes a raw "
        "base's rate if its "
        "label rows came from a probe.",
        _table(["Base", "Method", *(f"`{key}`" for key in BY_BASE_KEYS)], by_base),
        "## The upstream recipe",
        "`recipe.mode` takes the flags that the script gives decider-ai's trainer, and that trainer's defaults for the "
        f"rest. It also implies {implied}. It leaves `model.base` alone. Your `train.batch_size` replaces the "
        "recipe's `batch_tokens` and `accumulation`, and your `train.warmup_share` its `warmup_steps`.",
        _table(["Upstream flag", "Key"], recipe),
    ]
    return "\n\n".join(parts)


def entries() -> Iterator[Entry]:
    for parts, field in fields():
        if len(parts) > 1:
            key = ".".join(parts)
            yield Entry(key, _values(field), _default(key, field), field.description or "")


def _plain_lines() -> Iterator[str]:
    for entry in entries():
        yield f"{entry.key}  ({entry.values}; default: {entry.default})".replace("`", "")
        yield textwrap.fill(entry.meaning, 110, initial_indent="    ", subsequent_indent="    ")
    yield "\nDefaults by base and method"
    for (kind, method), values in BY_BASE.items():
        listed = ", ".join(f"{key} {_shown(value)}" for key, value in values.items())
        yield f"    {kind}, {method}: {listed}".replace("`", "")


def _default(key: str, field: FieldInfo) -> str:
    if key in BY_BASE_KEYS:
        return "by base and method"
    return "none, it is required" if field.is_required() else _shown(field.default)


def _shown(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _values(field: FieldInfo) -> str:
    kinds = list(dict.fromkeys(_kinds(field.annotation)))
    bounds = [
        f"{sign} {getattr(each, name)}"
        for each in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(each, name)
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
        yield KINDS.get(origin or annotation, "any")


def _table(heads: list[str], rows: list[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
