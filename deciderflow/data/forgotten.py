"""The records that `forget` has removed, as hashes, so that they stay out of any file that brings them back."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile, text_hash
from deciderflow.core.text import as_text, normalise, state_key
from deciderflow.data.tables.objects import with_columns
from deciderflow.data.tables.row_files import unescaped_cell

FORGOTTEN_FILE = "forgotten.lock.json"
WHOLE_FLOAT = re.compile(r"\d+\.0")  # as pandas writes the ids of a column with a gap

Cells = Mapping[str, JsonValue]


def owner_of(cells: Cells, columns: Sequence[str]) -> tuple[str, ...] | None:
    """A row's values in these columns, which may lie inside its `state`. None unless it has them all."""
    inner = cells.get("state")
    found = {**inner, **cells} if isinstance(inner, dict) else dict(cells)
    if any(isinstance(cell, dict) for cell in found.values()):
        found = with_columns(found, columns)
    if (keys := spelt_as(tuple(found), tuple(columns))) is None:
        return None
    texts = (unescaped_cell(as_text(found[key])).strip() for key in keys)
    values = tuple(text[:-2] if WHOLE_FLOAT.fullmatch(text) else text for text in texts)
    return values if all(values) else None


@lru_cache(maxsize=1024)
def spelt_as(keys: tuple[str, ...], columns: tuple[str, ...]) -> list[str] | None:
    """The columns among a row's keys, if it has them all."""
    folded, wanted = {normalise(key): key for key in keys}, list(map(normalise, columns))
    return [folded[name] for name in wanted] if folded.keys() >= set(wanted) else None


def owner_hash(values: Sequence[str]) -> str:
    return text_hash("\0".join(values))[:32]


def state_name(state: JsonValue) -> str:
    return f"{state_key(state):016x}"


class Erasure(Frozen):
    day: date
    columns: tuple[str, ...]
    owner: str  # a hash of the values in those columns
    states: list[str]  # hashes of those that nobody else had sent


class ForgottenList(StoredFile):
    erasures: list[Erasure] = []  # noqa: RUF012 - pydantic copies it

    @classmethod
    def of(cls, root: Path) -> Self:
        return cls.read(root / FORGOTTEN_FILE) if (root / FORGOTTEN_FILE).exists() else cls()

    def has(self, cells: Cells, state: JsonValue) -> bool:
        """A row that says whose it is goes by that. Any other goes by its state."""
        for columns, (owners, states) in self._by_columns.items():
            owner = owner_of({"state": state, **cells}, columns)
            if owner_hash(owner) in owners if owner else state_name(state) in states:
                return True
        return False

    @cached_property
    def _by_columns(self) -> dict[tuple[str, ...], tuple[set[str], set[str]]]:
        found: dict[tuple[str, ...], tuple[set[str], set[str]]] = {}
        for erasure in self.erasures:
            owners, states = found.setdefault(erasure.columns, (set(), set()))
            owners.add(erasure.owner)
            states.update(erasure.states)
        return found
