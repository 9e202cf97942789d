"""Files whose rows are objects: JSON, JSON Lines and Parquet, and the exports of labelling tools."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.text import MAX_CHARACTERS, MAX_DEPTH, TOO_DEEP, TOO_LONG, normalise, quoted, whole_characters
from deciderflow.data.tables.spreadsheets import text_lines

Object = tuple[int, dict[str, JsonValue]]
FASTTEXT_LABEL = "__label__"
GAP = re.compile(r"[\s,]*")
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
CUT_TOKEN = re.compile(r"[\w.+\\-]*")  # what is left of a number, a `null` or an escape
Cells = dict[str, JsonValue]


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, first in zip(keys, [*found, None], strict=False) if key != first)
        raise ValueError(f"the key {quoted(repeated)} stands twice in one object")
    return found


# pandas writes NaN for an empty cell.
DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=lambda name: None if name == "NaN" else name)


def decode(text: str, start: int, name: str, line: int) -> tuple[JsonValue, int]:
    """The JSON value at `start`, which is on `line`, and where it ends."""
    try:
        value, end = DECODER.raw_decode(text, start)
        if end - start > MAX_CHARACTERS:
            raise UserError(f"{name}, line {line}: {TOO_LONG}")
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH and is_too_deep(value):
            raise RecursionError
        if SURROGATE.search(text, start, end):
            value = json.loads(whole_characters(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise UserError(f"{name}, line {line}: {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        raise UserError(f"{name}, line {line}: this is not JSON ({error.msg}). Mend or remove it.") from None
    except ValueError as error:
        raise UserError(f"{name}, line {line}: {error}. Mend or remove it.") from None
    return value, end


def is_too_deep(value: JsonValue) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        level = [child for children in inner for child in children]
    return any(isinstance(node, dict | list) for node in level)


def read_json(path: Path, name: str) -> Iterator[Object]:
    """A list of objects, decoded one at a time so that each has its line."""
    text = path.read_text(encoding="utf-8-sig").rstrip()
    start = len(text) - len(text.lstrip())
    if not text.startswith("[", start):
        return _objects(text, 0, len(text), name, 1)
    if not text.endswith("]"):
        raise UserError(f"{name} opens a JSON list and does not end with `]`. It may have been cut short.")
    return _objects(text, start + 1, len(text) - 1, name, 1 + text.count("\n", 0, start))


def read_json_lines(path: Path, name: str, torn: set[int] | None = None) -> Iterator[Object]:
    """With `torn` it is a log, whose writer may have died in a line. Such a line goes there, as an empty record."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        is_list = stream.read(100).lstrip().startswith("[")
    if is_list:
        yield from read_json(path, name)
        return
    # A tear may split a character, so each line is held to UTF-8 by itself.
    for line, text in enumerate(text_lines(path, name, "surrogateescape"), 1):
        try:
            yield from _line_objects(text, name, line)
        except (UserError, UnicodeError):
            if torn is None or (rest := _after_tear(text)) is None:
                raise
            torn.add(line)
            yield line, {}
            yield from _line_objects(rest, name, line)


def _line_objects(text: str, name: str, line: int) -> list[Object]:
    text = text.rstrip().encode(errors="surrogateescape").decode()
    return list(_objects(text, 0, len(text), name, line))


def _after_tear(text: str) -> str | None:
    """The record that a restarted writer joined on to a torn one, or "". None for a line that is wrong otherwise."""
    if not text.startswith(("{", "\0")):  # a power cut may leave zeros
        return None
    text = text.rstrip().strip("\0")
    try:
        json.loads(text)
        return text
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated string") or CUT_TOKEN.fullmatch(text, error.pos):
            return ""
    except (ValueError, RecursionError):
        return None
    for opening in re.finditer(r'\{"', text):
        with suppress(ValueError, RecursionError):
            if DECODER.raw_decode(text, opening.start())[1] == len(text):
                return text[opening.start() :]
    return None


def _objects(text: str, position: int, stop: int, name: str, line: int) -> Iterator[Object]:
    counted = position
    while (gap := GAP.match(text, position)) and gap.end() < stop:
        line += text.count("\n", counted, gap.end())
        counted = gap.end()
        value, position = decode(text, counted, name, line)
        if not isinstance(value, dict):
            raise UserError(f'{name}, line {line}: a record must be an object, such as {{"text": ..., "label": ...}}.')
        yield line, value


def is_fasttext(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as stream:
        return stream.read(1000).lstrip().startswith(FASTTEXT_LABEL)


def read_fasttext(path: Path, name: str) -> Iterator[Object]:
    """As the columns `text` and `label`. A label may stand anywhere in its line."""
    for line, text in enumerate(text_lines(path, name), 1):
        if words := text.split():
            labels: list[JsonValue] = [
                word.removeprefix(FASTTEXT_LABEL) for word in words if word.startswith(FASTTEXT_LABEL)
            ]
            others = " ".join(word for word in words if not word.startswith(FASTTEXT_LABEL))
            yield line, {"text": others, "label": labels or None}


def read_parquet(path: Path, name: str) -> Iterator[Object]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        batches = parquet.ParquetFile(path, pre_buffer=False).iter_batches(1024)
        for line, row in enumerate((row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")), 1):
            # Through JSON, so that dates and decimals become text and the same limits hold.
            yield from _objects(text := json.dumps(row, ensure_ascii=False, default=_text), 0, len(text), name, line)
    except (pa.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise UserError(f"{name} is damaged or no Parquet file ({error}). Export it again.") from None


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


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
