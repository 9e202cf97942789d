"""Defaults that follow the base, the method and the amount of data, and advice on values that go against them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from deciderflow.core.findings import Finding, warning

RAW, RELEASED = "raw base", "released checkpoint"
MANY_ROWS = 8000  # no default tells larger amounts apart
SMALL_BASE, LARGE_BASE = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
SMALL_E5, LARGE_E5 = "intfloat/e5-small-v2", "intfloat/e5-base-v2"
ENGLISH_BASES = [SMALL_BASE, LARGE_BASE, SMALL_E5, LARGE_E5]
MULTILINGUAL_BASE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Situation(NamedTuple):
    base: str  # RAW or RELEASED
    method: str
    layout: str
    rows: int | None  # to train on; None: no default follows the data
    foreign: bool = False  # the states are not in English


class Default(NamedTuple):
    """Values for the situations that meet every condition. For each key, the first default that applies wins."""

    values: dict[str, Any]
    base: str | None = None
    method: str | None = None
    layout: str | None = None
    least_rows: int | None = None
    below_rows: int | None = None
    foreign: bool = False

    def applies(self, situation: Situation) -> bool:
        rows = situation.rows
        return (
            all(getattr(self, name) in (None, getattr(situation, name)) for name in ("base", "method", "layout"))
            and (self.least_rows is None or (rows is not None and rows >= self.least_rows))
            and (self.below_rows is None or (rows is not None and rows < self.below_rows))
            and (situation.foreign or not self.foreign)
        )

    @property
    def conditions(self) -> str:
        least = self.least_rows and f"{self.least_rows:,} rows or more"
        below = self.below_rows and f"under {self.below_rows:,} rows"
        language = self.foreign and "text that is not English"
        return ", ".join(part for part in (self.base, self.method, self.layout, least, below, language) if part)


class Advice(NamedTuple):
    key: str
    finding: Finding
    if_chosen: bool | None = None  # True: only where the user set the key. False: only where they did not


def idle(key: str, reason: str) -> Advice:
    return Advice(key, warning(f"it has no effect while {reason}. Remove it."), if_chosen=True)


def default_value(defaults: Sequence[Default], situation: Situation, key: str) -> Any:
    return next(each.values[key] for each in defaults if each.applies(situation) and key in each.values)
