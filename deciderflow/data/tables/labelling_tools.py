"""Columns inside a record, and the forms in which labelling tools export their labels."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from pydantic import JsonValue

from deciderflow.core.text import normalise

Cells = dict[str, JsonValue]


def with_columns(cells: Cells, wanted: Sequence[str]) -> Cells:
    """With each wanted column that lies inside it, such as `fields.text`."""
    if "_task_hash" in cells or "_input_hash" in cells or isinstance(cells.get("accept"), list):
        cells = _prodigy(cells)
    inner = _label_studio(cells)
    present = set(map(normalise, cells))
    for name in (name for name in wanted if normalise(name) not in present):
        if (found := _at_path(cells, name)) is not None or (found := _at_path(inner, name)) is not None:
            cells = cells | {name: found}
    # Argilla's flat export lists each person's answer, with the people in a column beside it.
    flat = [name for name in wanted if f"{name}.users" in cells and isinstance(cells.get(name), list)]
    return cells | {name: _as_responses(cells[name], cells.get(f"{name}.status")) for name in flat} if flat else cells


def _as_responses(values: Any, statuses: Any) -> JsonValue:
    return [
        {"value": value, "status": status}
        for value, status in zip_longest(values, statuses if isinstance(statuses, list) else ())
    ]


def responses(cell: JsonValue) -> list[JsonValue]:
    """What each person answered. A plain cell is one person's."""
    if isinstance(cell, str) and cell.startswith(('{"choices"', '[{"rating"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict) and cell.keys() == {"choices"}:
        return [cell["choices"]]
    people: list[Any] = cell if isinstance(cell, list) else []
    if people and all(isinstance(person, dict) and person.keys() & {"value", "rating"} for person in people):
        submitted = (person for person in people if person.get("status") not in ("discarded", "draft"))
        return [person.get("value", person.get("rating")) for person in submitted]
    return [cell]


def _at_path(node: JsonValue, path: str) -> JsonValue:
    if not isinstance(node, dict):
        return None
    keys = {normalise(key): key for key in node}
    if (whole := keys.get(normalise(path))) is not None:
        return node[whole]
    head, _, rest = path.partition(".")
    return _at_path(node[keys[normalise(head)]], rest) if rest and normalise(head) in keys else None


def _prodigy(cells: Cells) -> Cells:
    """A task's label counts only if the person accepted it."""
    voided = {"reject": ("label", "accept"), "ignore": ("label", "accept", "answer")}.get(str(cells.get("answer")), ())
    return cells | {name: None for name in voided if name in cells}


def _label_studio(cells: Cells) -> Cells:
    """A task's data, and for each control of its form, each person's answer."""
    data, annotations = cells.get("data"), cells.get("annotations")
    if not (isinstance(data, dict) and isinstance(annotations, list)):
        return {}
    found: dict[str, Any] = defaultdict(list)
    for annotation in (item for item in annotations if isinstance(item, dict) and not item.get("was_cancelled")):
        results = annotation.get("result")
        for result in results if isinstance(results, list) else ():
            if isinstance(result, dict) and isinstance(value := result.get("value"), dict):
                found[str(result.get("from_name"))].append({"value": value.get("choices", value.get("rating"))})
    return data | found
