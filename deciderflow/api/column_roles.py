"""What `init` makes of a table's other columns: the state, the id, a time or a group, and those to leave out."""

import heapq
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import product

import numpy as np
from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.text import as_text, normalise, quoted
from deciderflow.data.tables.cells import moment_of, spelling
from deciderflow.data.tables.schema import Column, ambiguity, kind_of_cells, styled_columns, unsettled
from deciderflow.data.tables.table import Table

SAMPLED, MOST_CHARACTERS = 10_000, 300
# Shares of a constant answer's errors that one column alone removes:
GIVES_AWAY, TELLS = 0.9, 0.3
LEAST_GROUPS, LARGEST_GROUP = 20, 0.2

ID = re.compile(r"(^| )(id|uuid|guid|key|ref|reference|no|nr|number|#)$|^id ")
INDEX = re.compile(r"column 1|unnamed: \d+|index|row( number)?|index level 0")
PARTY = re.compile(r"\b(customer|client|user|account|requester|reporter|sender|author|patient|thread|conversation)\b")
PERSONAL = re.compile(r"\b(phone|mobile|iban|ssn)\b|^((first|last|full|given|family|contact|customer|user) ?|sur)name$")
AFTERWARDS = re.compile(r"\b(resolved|resolution|solved|closed|outcome|verdict|assignee|assigned|handled)\b")
PERHAPS_AFTERWARDS = re.compile(r"\b(status|state|result|decision|final|agent|queue|updated|modified|completed)\b")
REPLY = re.compile(r"\b(reply|answer|response|agent)\b")
BEGINNING = re.compile(r"\b(created|opened|received|submitted|sent|reported|timestamp)\b|^(date|time|datetime)$")
NO_MOMENT = re.compile(r"\b(birth|born|dob|birthday|due|deadline|expires|expiry|since|signup|joined)\b")
DAYS = [
    *(
        mark.join(parts)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for parts in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%Y/%m/%d", "%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d/%b/%y", "%d-%b-%y", "%d-%b-%Y"),
]
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S UTC")


@dataclass
class Roles:
    state: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)  # of `data`: id, group, time and time_format
    left_out: dict[str, str] = field(default_factory=dict)  # each other column, and why


@dataclass
class _Sample:
    """Of one column."""

    name: str
    cells: list[JsonValue]
    typed: Column | None  # None: text

    @cached_property
    def words(self) -> str:
        return spoken(self.name)

    @cached_property
    def spellings(self) -> list[str]:
        return list(map(spelling, self.cells))

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(filter(None, self.spellings))

    @property
    def kind(self) -> str:
        return self.typed.kind if self.typed else "text"

    @cached_property
    def is_code(self) -> bool:
        """Its cells name things, as order numbers and e-mail addresses do, and have nothing to read."""
        if self.kind == "number":
            whole = all(re.fullmatch(r"\d+(\.0)?", text) for text in self.counts)
            return whole and bool(ID.search(self.words) or INDEX.fullmatch(self.words) or PARTY.fullmatch(self.words))
        if self.kind == "category":  # such as error codes, which recur often enough to learn
            return bool(ID.search(self.words) or PARTY.fullmatch(self.words))
        codes = sum(text.isascii() and " " not in text and bool(re.search(r"[\d@]|://", text)) for text in self.counts)
        return self.kind != "date" and (codes >= 0.9 * len(self.counts) or bool(PARTY.fullmatch(self.words)))

    def keys(self, classes: int) -> Sequence[Hashable]:
        """What could give a label away. A threshold on a number is a rule to learn, so its size does not count."""
        if self.kind == "category" or (self.kind == "number" and len(self.counts) <= classes):
            return self.spellings
        return [bool(text.strip("0.,")) for text in self.spellings]  # whether it is filled in

    def binned(self) -> list[Sequence[Hashable]]:
        """Each feature of a number or a date, in eighths."""
        features = list(np.array(list(map(self.typed.features, self.cells))).T) if self.typed else []
        return [np.digitize(own, np.nanquantile(own, np.arange(1, 8) / 8), right=True).tolist() for own in features]


def spoken(column: str) -> str:
    return normalise(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column))


def propose_roles(table: Table, labels: Sequence[str], *, has_test: bool) -> Roles:
    chance, answers = random.Random(0), [table.column(label, several=True) for label in labels]
    rows = [row.cells for row in heapq.nsmallest(SAMPLED, table.rows, key=lambda _: chance.random())]
    cells = {name: [_short(row.get(name)) for row in rows] for name in table.columns if name not in answers}
    typed = styled_columns(cells, {name: kind for name, own in cells.items() if (kind := kind_of_cells(own))})
    by_name = {column.name: column for column in typed}
    truths = {name: [normalise(as_text(row.get(name))) for row in rows] for name in answers}
    columns, roles = [_Sample(name, own, by_name.get(name)) for name, own in cells.items()], Roles()
    texts = [column for column in columns if column.kind == "text" and column.counts and not column.is_code]
    for column in columns:
        if why := _unfit(column, truths, is_one_text=texts == [column]):
            roles.left_out[column.name] = why
    free = [column for column in columns if column.name not in roles.left_out]
    if not has_test:
        _choose_time([column for column in free if column.kind == "date"], truths, roles)
    # A ticket's own id comes before its customer's, and a customer before a product.
    for column in sorted(free, key=lambda column: (-len(column.counts) // len(rows), not PARTY.search(column.words))):
        if column.is_code and (len(column.counts) > LEAST_GROUPS or len(column.counts) == len(rows)):
            _place_code(column, roles)
    taken = {*roles.left_out, *(name for key, name in roles.keys.items() if key != "time_format")}
    roles.state = [name for name in cells if name not in taken]
    if not roles.state:
        reasons = "".join(f"\n  {quoted(name)} {why}." for name, why in list(roles.left_out.items())[:20])
        raise UserError(f"{table.name} has no column that the model could read. Name one with --state.{reasons}")
    return roles


def _short(cell: JsonValue) -> JsonValue:
    return cell[:MOST_CHARACTERS] if isinstance(cell, str) else cell


def _unfit(column: _Sample, truths: Mapping[str, Sequence[str]], *, is_one_text: bool) -> str | None:
    """Why it has no role at all."""
    if len(set(column.spellings)) < 2:
        return "is the same in every row" if column.counts else "is empty"
    if any(isinstance(cell, dict) or (isinstance(cell, list) and dict in map(type, cell)) for cell in column.cells):
        return "holds nested data. Name a part of it with dots, as in `fields.text`"
    if column.typed and (cell := unsettled(column.typed, column.cells)):
        return "cannot be read: " + ambiguity(column.typed, cell).removesuffix(".")
    if INDEX.fullmatch(column.words) and column.is_code:
        return "only numbers the rows"
    is_late = PERHAPS_AFTERWARDS.search(column.words)
    for label, truth in truths.items():
        gain, right = _gain(column.keys(len(set(truth) - {""})), truth)
        if gain >= (TELLS if is_late or AFTERWARDS.search(column.words) else GIVES_AWAY):
            return f"gives {quoted(label)} away: alone it predicts {right:.0%} of the labels"
        if column.kind == "text" and not is_one_text and _names_label(column.spellings, truth):
            return f"gives {quoted(label)} away: it nearly always names the label"
    is_reply = column.kind == "text" and REPLY.search(column.words)
    if not is_one_text and (AFTERWARDS.search(column.words) or is_reply or (is_late and column.kind == "date")):
        return "seems, by its name, to be filled in after the decision"
    if PERSONAL.search(column.words) and len(column.counts) > LEAST_GROUPS:
        return "names a person, which says nothing of the next one"
    return None


def _gain(keys: Sequence[Hashable], truth: Sequence[str]) -> tuple[float, float]:
    """Answer each row as the others with its key: the share of a constant answer's errors saved, and the accuracy."""
    by_key: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for key, label in zip(keys, truth, strict=True):
        if label:
            by_key[key][label] += 1
    totals = sum(by_key.values(), Counter[str]())
    rows, constant = totals.total(), max(totals.values(), default=0)
    right = 0
    for own in by_key.values():
        (label, most), (_, second) = [*own.most_common(2), ("", 0)][:2]
        right += most * (most - 1 > second or (most - 1 == second and totals[label] == constant))
    # With few rows, some column would predict them by chance.
    return ((right - constant) / (rows - constant), right / rows) if rows - constant >= 5 else (0, 0)


def _names_label(texts: Sequence[str], truth: Sequence[str]) -> bool:
    pairs = [(text, label) for text, label in zip(texts, truth, strict=True) if text and label]
    others = [label for _, label in [*pairs[1:], *pairs[:1]]]
    own = sum(label in text for text, label in pairs)
    wrong = [other in text for (text, label), other in zip(pairs, others, strict=True) if other != label]
    return len(wrong) >= 5 and own >= 0.95 * len(pairs) and sum(wrong) <= 0.2 * len(wrong)


def _choose_time(dates: Collection[_Sample], truths: Mapping[str, Sequence[str]], roles: Roles) -> None:
    """A date that bears on a label stays in the state. A row with no time would be set aside."""
    for column in sorted(dates, key=lambda column: not BEGINNING.search(column.words)):
        tells = any(_gain(keys, truth)[0] >= TELLS for keys in column.binned() for truth in truths.values())
        is_whole = all(as_text(cell).strip() for cell in column.cells) and len(column.counts) >= 10
        if is_whole and not (tells or NO_MOMENT.search(column.words)) and (pattern := _pattern(column)) is not None:
            roles.keys |= {"time": column.name} | ({"time_format": pattern} if pattern else {})
            return


def _pattern(column: _Sample) -> str | None:
    """For `data.time_format`. Empty for ISO 8601, and None where none reads every cell."""

    def reads(pattern: str, cell: JsonValue) -> bool:
        text, days = as_text(cell).strip(), column.typed.value(cell) if column.typed else None
        found = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        return days is not None and abs(found.replace(tzinfo=found.tzinfo or UTC) - moment_of(days)).days == 0

    for pattern in ("", *map("".join, product(DAYS, CLOCKS))):
        with suppress(ValueError):
            if all(reads(pattern, cell) for cell in column.cells):
                return pattern
    return None


def _place_code(column: _Sample, roles: Roles) -> None:
    rows, is_party = len(column.cells), PARTY.search(column.words)
    # The same customer will come again, and under review an id must name one message.
    if len(column.counts) == rows and "id" not in roles.keys and not (is_party or "@" in column.spellings[0]):
        roles.keys["id"] = column.name
    elif len(column.counts) == column.counts.total() or max(column.counts.values()) > LARGEST_GROUP * rows:
        roles.left_out[column.name] = "holds names or codes, from which there is nothing to learn"
    elif roles.keys.keys().isdisjoint({"time", "group"}):
        roles.keys["group"] = column.name
    else:
        roles.left_out[column.name] = "holds names or codes. To keep each one's rows in one split, make it the `group`"
