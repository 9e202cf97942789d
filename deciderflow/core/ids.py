"""The id of a decision: the one given, else that in the record's `data.id`, else a new one."""

import uuid
from collections.abc import Mapping

from deciderflow.core.text import as_text, normalise

MAX_ID_CHARACTERS = 200


def checked_id(value: object) -> str:
    """A number and its digits are one id. Raises ValueError for what is none."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("give a text or a number")
    if not (text := as_text(value).strip()) or len(text) > MAX_ID_CHARACTERS or "\0" in text:
        raise ValueError(f"give 1 to {MAX_ID_CHARACTERS} characters, with no NUL")
    return text


def id_in(record: object, column: str | None) -> str | None:
    """None where the record lacks that column, or has it empty."""
    if not (column and isinstance(record, Mapping)):
        return None
    cells = {normalise(str(name)): cell for name, cell in record.items()}
    cell = record.get(column, cells.get(normalise(column)))
    return None if cell is None or not as_text(cell).strip() else checked_id(cell)


def new_id() -> str:
    return uuid.uuid4().hex
