"""What a column of labels means: its questions, their options in a lasting order, and each option's spellings."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.aliases import WHOLE_FLOAT
from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.params.sections import DataParams, QuestionParams
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, nearest, normalise, quoted
from deciderflow.data.labels import LONGEST_LABEL, TRUTH, Votes, as_number, find_option, ordered_levels
from deciderflow.data.prompts import MAX_LEVELS, MAX_OPTIONS, check_question
from deciderflow.data.records import NONE, Decision, FixedQuestions
from deciderflow.data.splits import Placed

LOCK_FILE = "options.lock.json"
ERROR_VALUE = re.compile(r"#(n/a|name\?|ref!|value!|div/0!|num!|null!|spill!)|nan|\[object object\]")


class NewLabel(NamedTuple):
    """One that no earlier run has seen."""

    question: str
    label: str
    nearest: str

    def __str__(self) -> str:
        return (
            f"{self.question}: {quoted(self.label)} is a new label, and becomes a new last option. "
            f"If it is a typo, the nearest old one is {quoted(self.nearest)}."
        )


class OptionLock(StoredFile):
    options: dict[str, list[str]]  # by question id


class OptionOrder:
    def __init__(self, root: Path) -> None:
        self._path = root / LOCK_FILE
        self._before = OptionLock.read(self._path).options if self._path.exists() else {}
        self._options = dict(self._before)
        self.new_labels: list[NewLabel] = []

    def earlier(self, question: str) -> list[str]:
        return self._before.get(question, [])

    def arrange(
        self, question: str, seen: Sequence[str], notes: list[str], today: Callable[[str], str] = str
    ) -> list[str]:
        """The earlier options in their order and spelling, and then the new ones. A renamed one keeps its place."""
        present, locked = set(map(normalise, seen)), self._options.get(question, [])
        old = list(dict.fromkeys(now for name in locked if (now := today(name)) != NONE or name == NONE))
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
            self.new_labels.append(NewLabel(question, name, nearest(name, old)))
            notes.append(str(self.new_labels[-1]))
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
        for spelling in sorted(self.learnt, key=lambda text: (-self.learnt[text], text)):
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


class TableLabels:
    """The questions of params.yaml, settled by the labels in their columns."""

    def __init__(self, placed: Iterable[Placed], data: DataParams, order: OptionOrder) -> None:
        self.notes: list[str] = []
        self.spellings: dict[str, dict[str, list[str]]] = {}
        self._questions: dict[str, Question] = {}
        self._names: dict[str, dict[str, str]] = {}  # by column and spelling
        self._labels: dict[str, list[str]] = {}  # of each multilabel
        for column in _survey(placed, data, order):
            self._settle(column, order, has_pool=bool(data.unlabelled or data.model_labelled))
        self.fixed = FixedQuestions(questions=self._questions, complete=True)

    def decisions(self, labels: Mapping[str, list[str]]) -> Iterator[Decision]:
        for id, spellings in labels.items():
            names = [self._names[id].get(spelling, NONE) for spelling in spellings]
            people = spellings.people if isinstance(spellings, Votes) else 1
            if id not in self._labels:
                yield _decision(id, self._questions[id], names, people)
            for label in self._labels.get(id, ()):
                yes = min(names.count(label), people)
                votes = ["true"] * yes + ["false"] * (people - yes)
                yield _decision(f"{id}/{label}", self._questions[f"{id}/{label}"], votes, people)

    def _settle(self, column: Column, order: OptionOrder, *, has_pool: bool) -> None:
        id, params = column.id, column.params
        needs_labels = not (has_pool and (params.declared or params.type == "noul"))  # else it starts from the names
        if needs_labels and not column.learnt:
            raise UserError(
                f"{column.key}: no training row has a label. Label some, or take the question out. To start with no "
                "labels, list its options in `criteria` (init: --criteria), and name messages in `data.unlabelled`."
            )
        criteria = params.criteria
        if params.type == "noul":
            names = _read_noul(column)
        elif params.type == "score":
            criteria, names = _read_score(column)
        else:
            options, names = _read_choice(column, order, self.notes)
            criteria = options if isinstance(criteria, dict) else list[JsonValue](options)
        self._names[id] = names
        self._note_spellings(column, names)
        self.notes += _oddities(column, names) if params.type != "noul" and not params.criteria else []
        if params.type == "multilabel":
            self._add_labels(column, options)
            return
        has_one_option = params.type == "choice" and not params.criteria and len(options) < 2
        if needs_labels and (has_one_option or len(set(names.values())) < 2):
            raise UserError(
                f"{column.key}: every training row has the label {listed(column.classes())}. "
                "A model needs at least two classes: add rows of another, or take the question out."
            )
        self._add(column, id, Question(type=params.type, instructions=params.instructions, criteria=criteria))

    def _add_labels(self, column: Column, options: dict[str, JsonValue]) -> None:
        self._labels[column.id] = list(options)
        for label, description in options.items():
            self._add(column, f"{column.id}/{label}", _label_question(column, label, description))
        if unasked := sorted(set(self._names[column.id].values()) - set(options)):
            self.notes.append(f"{column.id}: only test rows have {listed(unasked)}, so no question asks about that.")

    def _add(self, column: Column, id: str, question: Question) -> None:
        try:
            check_question(question)
        except ValueError as error:
            raise UserError(f"{column.key}: decider-ai refuses it ({error}). Mend it in params.yaml.") from None
        if self._questions.setdefault(id, question) is not question:
            raise UserError(f"{column.key}: two questions would have the id {quoted(id)}. Rename one.")

    def _note_spellings(self, column: Column, names: dict[str, str]) -> None:
        ways: dict[str, list[str]] = {}
        for spelling in sorted(names):
            ways.setdefault(names[spelling], []).append(spelling)
        self.spellings[column.id] = {name: spellings for name, spellings in ways.items() if len(spellings) > 1}
        for spellings in list(self.spellings[column.id].values())[:5]:
            self.notes.append(f"{column.id}: {listed(spellings)} are one class.")
        if column.params.type == "choice" and column.params.declared:
            options = column.params.declared
            for spelling in [text for text, name in names.items() if name not in options][:5]:
                self.notes.append(str(column.outside(spelling, options, " Until then it is an unknown case.")))


def _decision(id: str, question: Question, votes: list[str], people: int) -> Decision:
    """Where people disagree, the commonest answer is the label, and their shares are a soft one."""
    if people == 1 or len(counts := Counter(votes)) == 1:
        return Decision(id, question, votes[0])
    label, known = counts.most_common(1)[0][0], sum(counts[name] for name in question.names)
    return Decision(
        id, question, label, [counts[name] / known for name in question.names] if label in question.names else None
    )


def _survey(placed: Iterable[Placed], data: DataParams, order: OptionOrder) -> Iterable[Column]:
    columns = {id: Column(id, params) for id, params in data.questions.items()}
    # NONE is an ordinary label where the user, or an earlier run, has made it an option.
    ordinary = {
        id
        for id, params in data.questions.items()
        if params.positive or NONE in map(normalise, [*params.declared, *order.earlier(id)])
    }
    is_none = cache(lambda spelling: normalise(spelling) == NONE)
    for entry, split, _, _ in placed:
        for id, spellings in entry.labels.items():
            column = columns[id]
            for spelling in spellings:
                if is_none(spelling) and id not in ordinary:
                    continue
                if spelling not in column.ours:
                    column.first.setdefault(spelling, entry.place)
                    if entry.origin != "test":
                        column.ours[spelling] = entry.place
                if split != "test":
                    column.learnt[spelling] += 1
    return columns.values()


def _read_choice(column: Column, order: OptionOrder, notes: list[str]) -> tuple[dict[str, JsonValue], dict[str, str]]:
    """The options with their descriptions, and the name for each spelling. A multilabel's labels are found so too."""
    options = column.params.declared
    if not options:
        classes = column.classes()
        if len(classes) > MAX_OPTIONS:
            raise UserError(
                f"{column.key}: the column has {len(classes):,} different labels, such as {listed(classes[:3])}, and "
                f"a question takes {MAX_OPTIONS}. Check that it is the right column, or merge classes."
            )
        options = dict.fromkeys(order.arrange(column.id, classes, notes, column.params.today))
        notes += [
            f"{column.key}.aliases: no training row has {quoted(old)} or {quoted(new)}. Check their spelling."
            for old, new in column.params.aliases.items()
            if column.params.today(old) not in (NONE, *options)
        ]
    folded = {normalise(name): name for name in options}
    names = {}
    for spelling in column.first:
        bare = column.plain(spelling).strip()
        if column.params.declared and spelling in column.ours and normalise(bare) not in folded:
            raise column.outside(spelling, options)
        names[spelling] = bare if bare in options else folded.setdefault(normalise(bare), bare)
    return options, names


def _oddities(column: Column, names: Mapping[str, str]) -> list[str]:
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


def _read_noul(column: Column) -> dict[str, str]:
    positive, classes = column.params.positive, {normalise(text): text for text in column.first}
    truth = TRUTH
    if positive is not None:
        if normalise(positive) not in classes:
            raise UserError(
                f"{column.key}.positive: no row has the label {quoted(positive)}. Use one of {listed(classes)}."
            )
        others = [name for name in [*map(normalise, column.classes()), *classes] if name != normalise(positive)]
        truth = {normalise(positive): "true", **dict.fromkeys(others[:1], "false")}
    names = {}
    for spelling, place in column.first.items():
        if name := find_option(spelling, truth):
            names[spelling] = name
            continue
        if len(classes) == 2 and TRUTH.keys().isdisjoint(classes):
            one, other = (quoted(text.strip()) for text in classes.values())
            raise UserError(
                f"{column.key}: which is true, {one} or {other}? Say so in params.yaml, as in `positive: {one}`."
            )
        taken = listed(truth) if positive is not None else "yes/no, true/false, y/n and 1/0"
        raise UserError(
            f"{place}: {quoted(column.id)} is a noul, which takes {taken}, and not {quoted(spelling)}. "
            f"Mend the label, empty its cell, or set `{column.key}.type: choice`."
        )
    return names


def _read_score(column: Column) -> tuple[list[JsonValue], dict[str, str]]:
    """The levels as the model reads them, and the level's number for each spelling."""
    levels = ordered_levels(column.params) or _numeric_levels(column)
    places = {as_text(as_number(level)) or level: str(place) for place, level in enumerate(levels)}
    names = {}
    for spelling in column.first:
        if not (found := find_option(spelling, places)):
            remedy = " To describe numbered levels, write a map: `criteria: {1: poor, 2: fair, 3: good}`."
            raise column.outside(spelling, levels, "" if as_number(spelling) is None else remedy)
        names[spelling] = found
    return [name if described is None else described for name, described in levels.items()], names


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


def _label_question(column: Column, label: str, description: JsonValue) -> Question:
    """The noul for one label of a multilabel."""
    template = as_text(column.params.instructions) or "Does the label {label} apply?"
    if description is not None and column.params.instructions is None:
        return Question(type="noul", instructions=description)
    if "{label}" not in template:
        template += " Does {label} apply?"
    return Question(type="noul", instructions=template.replace("{label}", as_text(description) or label))
