"""What a column of labels means: its questions, their options in a lasting order, and each option's spellings."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.params.data import QuestionParams
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, nearest, normalise, quoted
from deciderflow.data.prompts import MAX_LEVELS, MAX_OPTIONS

LOCK_FILE = "options.lock.json"


class OptionLock(StoredFile):
    options: dict[str, list[str]]  # by question id


class OptionOrder:
    def __init__(self, root: Path) -> None:
        self._path = root / LOCK_FILE
        self._before = OptionLock.read(self._path).options if self._path.exists() else {}
        self._options = dict(self._before)

    def earlier(self, question: str) -> list[str]:
        return self._before.get(question, [])

    def arrange(self, question: str, seen: Sequence[str], notes: list[str]) -> list[str]:
        """The earlier options in their order and spelling, and then the new ones."""
        present, old = set(map(normalise, seen)), self._options.get(question, [])
        if old and present.isdisjoint(map(normalise, old)):
            notes.append(f"{question}: no label in {LOCK_FILE} is in the data, so the order of options starts afresh.")
            old = []
        known = set(map(normalise, old))
        new = sorted(name for name in seen if normalise(name) not in known)
        self._options[question] = old + new
        options = old + new
        while options and normalise(options[-1]) not in present:  # no later letter depends on it
            options.pop()
        for name in new if old else []:
            notes.append(
                f"{question}: {quoted(name)} is a new label, and becomes a new last option. "
                f"If it is a typo, the nearest old one is {quoted(nearest(name, old))}."
            )
        if held := [name for name in options if normalise(name) not in present]:
            notes.append(
                f"{question}: {listed(held)} vanished from the training data. Each stays an option, so that later "
                "options keep their letters. To drop it, list the options in `criteria`."
            )
        if dropped := old[len(options) :]:
            notes.append(f"{question}: {listed(dropped)} vanished from the training data, and from the options.")
        return options

    def save(self) -> None:
        if self._options != self._before:
            OptionLock(options=self._options).write(self._path)


TRUTH = {
    **dict.fromkeys(["yes", "true", "y", "1", "1.0"], "true"),
    **dict.fromkeys(["no", "false", "n", "0", "0.0"], "false"),
}

DECIMAL_COMMA = re.compile(r"^\s*(-?\d+),(\d\d?)\s*$")
WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0+$")  # as pandas writes whole numbers in a column with a gap
ERROR_VALUE = re.compile(r"#(n/a|name\?|ref!|value!|div/0!|num!|null!|spill!)|nan|\[object object\]")
LONGEST_LABEL = 80


def as_number(text: str) -> float | None:
    try:
        number = float(DECIMAL_COMMA.sub(r"\1.\2", text.replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@dataclass
class Column:
    id: str
    params: QuestionParams
    first: dict[str, str] = field(default_factory=dict)  # each spelling, and the place where it first stands
    learnt: Counter[str] = field(default_factory=Counter)  # the spellings outside the test set
    ours: dict[str, str] = field(default_factory=dict)  # as `first`, outside a given test file

    @property
    def key(self) -> str:
        return f"data.questions.{self.id}"

    def classes(self) -> list[str]:
        """Those outside the test set, each in its commonest spelling."""
        names: dict[str, str] = {}
        for spelling in sorted(self.learnt, key=lambda each: (-self.learnt[each], each)):
            names.setdefault(normalise(self.plain(spelling)), self.plain(spelling).strip())
        return list(names.values())

    def plain(self, spelling: str) -> str:
        """Where every label is a number, `1.0` is the `1` that other rows or `criteria` have."""
        whole, declared = WHOLE_FLOAT.sub(r"\1", spelling.strip()), self.params.declared
        known = whole in declared and spelling.strip() not in declared if declared else whole in self.first
        return whole if known and self._is_numeric else spelling

    @cached_property
    def _is_numeric(self) -> bool:
        return None not in map(as_number, self.first)

    def outside(self, spelling: str, options: Mapping[str, JsonValue], remedy: str = "") -> UserError:
        place = self.ours.get(spelling) or self.first[spelling]
        return UserError(
            f"{place}: the label {quoted(spelling)} is not among the options of {quoted(self.id)}. The nearest is "
            f"{quoted(nearest(spelling, options))}. Mend the label, or add it to `{self.key}.criteria`.{remedy}"
        )


def read_choice(column: Column, order: OptionOrder, notes: list[str]) -> tuple[dict[str, JsonValue], dict[str, str]]:
    """The options with their descriptions, and the name for each spelling. A multilabel's labels are found so too."""
    options = column.params.declared
    if not options:
        classes = column.classes()
        if len(classes) > MAX_OPTIONS:
            raise UserError(
                f"{column.key}: the column has {len(classes):,} different labels, such as {listed(classes[:3])}, and "
                f"a question takes {MAX_OPTIONS}. Check that it is the right column, or merge classes."
            )
        options = dict.fromkeys(order.arrange(column.id, classes, notes))
    folded = {normalise(name): name for name in options}
    names = {}
    for spelling in column.first:
        bare = column.plain(spelling).strip()
        if column.params.declared and spelling in column.ours and normalise(bare) not in folded:
            raise column.outside(spelling, options)
        names[spelling] = bare if bare in options else folded.setdefault(normalise(bare), bare)
    return options, names


def oddities(column: Column, names: Mapping[str, str]) -> list[str]:
    """Classes that are probably none."""
    notes, headers = [], {normalise(column.id), normalise(column.params.column or "")}
    for spelling, place in column.first.items():
        text, whole = normalise(spelling), WHOLE_FLOAT.sub(r"\1", spelling.strip())
        rare = column.learnt[spelling] <= max(2, column.learnt.total() / 100)
        if ERROR_VALUE.fullmatch(text) or (
            rare and (text in headers or len(text) > LONGEST_LABEL or text.startswith("{"))
        ):
            notes.append(
                f"{place}: {quoted(spelling)} is a class of {column.id}, "
                "and looks like debris. If it is, empty its cell."
            )
        elif names.get(whole, names[spelling]) != names[spelling]:
            notes.append(
                f"{place}: {quoted(whole)} and {quoted(spelling)} stay two classes of {column.id}. "
                "If they are one, spell them alike."
            )
    return notes[:5]


def read_noul(column: Column) -> dict[str, str]:
    positive, classes = column.params.positive, {normalise(each): each for each in column.first}
    truth = TRUTH
    if positive is not None:
        if normalise(positive) not in classes:
            raise UserError(
                f"{column.key}.positive: no row has the label {quoted(positive)}. Use one of {listed(classes)}."
            )
        others = [name for name in [*map(normalise, column.classes()), *classes] if name != normalise(positive)]
        truth = {normalise(positive): "true", **dict.fromkeys(others[:1], "false")}
    for spelling, place in column.first.items():
        if normalise(spelling) in truth:
            continue
        if len(classes) == 2 and TRUTH.keys().isdisjoint(classes):
            one, other = (quoted(each.strip()) for each in classes.values())
            raise UserError(
                f"{column.key}: which is true, {one} or {other}? Say so in params.yaml, as in `positive: {one}`."
            )
        taken = listed(truth) if positive is not None else "yes/no, true/false, y/n and 1/0"
        raise UserError(
            f"{place}: {quoted(column.id)} is a noul, which takes {taken}, and not {quoted(spelling)}. "
            f"Mend the label, empty its cell, or set `{column.key}.type: choice`."
        )
    return {spelling: truth[normalise(spelling)] for spelling in column.first}


def read_score(column: Column) -> tuple[list[JsonValue], dict[str, str]]:
    """The levels as the model reads them, and the level's number for each spelling."""
    levels = ordered_levels(column.params) or _numeric_levels(column)
    places = {_level_key(name): str(place) for place, name in enumerate(levels)}
    for spelling in column.first:
        if _level_key(spelling) not in places:
            remedy = " To describe numbered levels, write a map: `criteria: {1: poor, 2: fair, 3: good}`."
            raise column.outside(spelling, levels, "" if as_number(spelling) is None else remedy)
    names = {spelling: places[_level_key(spelling)] for spelling in column.first}
    return [name if described is None else described for name, described in levels.items()], names


def ordered_levels(params: QuestionParams) -> dict[str, JsonValue]:
    levels = params.declared
    if isinstance(params.criteria, dict) and None not in map(as_number, levels):
        return dict(sorted(levels.items(), key=lambda level: as_number(level[0]) or 0))  # as /v1/systemone does
    return levels


def _level_key(text: str) -> str | float:
    number = as_number(text)
    return normalise(text) if number is None else number


def _numeric_levels(column: Column) -> dict[str, JsonValue]:
    numbers = set()
    for spelling, place in column.first.items():
        if (number := as_number(spelling)) is None:
            raise UserError(
                f"{place}: the level {quoted(spelling)} is no number, so its rank is unknown. Mend or empty the cell, "
                f"or list the levels from lowest to highest in `{column.key}.criteria`. "
                f"The column has {listed(column.classes(), MAX_LEVELS)}."
            )
        numbers.add(number)
    if len(numbers) > MAX_LEVELS:
        raise UserError(
            f"{column.key}: the column has {len(numbers):,} levels, and a score takes {MAX_LEVELS}. "
            "Merge levels, or set `type: choice`."
        )
    return dict.fromkeys(map(as_text, sorted(numbers)))


def label_question(column: Column, label: str, description: JsonValue) -> Question:
    """The noul for one label of a multilabel."""
    template = as_text(column.params.instructions) or "Does the label {label} apply?"
    if description is not None and column.params.instructions is None:
        return Question(type="noul", instructions=description)
    if "{label}" not in template:
        template += " Does {label} apply?"
    return Question(type="noul", instructions=template.replace("{label}", as_text(description) or label))
