"""Which split each entry joins. Apart from a split by time, its own content decides, or its first near-duplicate's."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time
from itertools import chain, count, groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.core.formats.data import RowKeys
from deciderflow.core.params.sections import DataParams
from deciderflow.core.text import group_hash, number_hash, state_hash
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.data.near_duplicates import CommonClauses, Keys, Rows, Sketches, sketch
from deciderflow.data.sources import Aside, Entry, Spool
from deciderflow.data.tables.cells import recurs_by_chance
from deciderflow.data.tables.schema import plain_speller

LARGE_ROWS, LARGE_SHARE = 20, 0.05  # a large family is over both
LEAST_AGREEMENT = 0.95
STYLED_ROWS = 2000  # of a file, that show how it writes numbers and dates
TRAIN, VALIDATION, TEST = range(3)
REASONS = [
    "its state is in the test set",
    "its group is in the test set",
    "it nearly repeats a test row",
    "its state is in the validation set",
    "its group is in the validation set",
    "it nearly repeats a validation row",
]


@dataclass(frozen=True)
class Families:
    firsts: Rows  # for each entry, the first of its family
    sketches: Sketches
    common: CommonClauses

    def repeated(self, rows: Rows, among: Rows) -> Rows:
        """For each of `rows`, a near-duplicate or a row of its family `among` the others, or -1."""
        members = np.full(len(self.firsts), -1)
        members[self.firsts[among]] = among
        matches = self.sketches.first_match(rows, self.sketches, among)
        return np.where(matches >= 0, matches, members[self.firsts[rows]])

    def holds(self, states: Iterable[JsonValue], among: Rows) -> NDArray[np.bool_]:
        """Whether each of some other states has a near-duplicate `among` the entries."""
        others = sketch(states, self.common)
        return others.first_match(np.arange(len(others.templates)), self.sketches, among) >= 0


def _find_families(entries: Spool, count: int, *, wanted: bool) -> Families:
    if not wanted:
        common = CommonClauses.of([])
        return Families(np.arange(count), sketch([None] * count, common), common)
    common = CommonClauses.of(entry.state for entry in entries)
    sketches = sketch((entry.state for entry in entries), common)
    firsts = sketches.families()
    # A form's rows are joined only where they differ in nothing but numbers. If those decide too, none is joined.
    for keys in (sketches.messages, sketches.templates):
        if (forms := _forms(entries, firsts)).any():
            keys[forms] = 0
            firsts = sketches.families()
    return Families(firsts, sketches, common)


def _forms(entries: Spool, firsts: Rows) -> NDArray[np.bool_]:
    """The rows of large families whose labels differ. They are no copies: what was filled in decides the answer."""
    large = np.bincount(firsts)[firsts] > max(LARGE_ROWS, LARGE_SHARE * len(firsts))
    labels: defaultdict[int, Counter[int]] = defaultdict(Counter)
    if large.any():
        for entry, first, is_large in zip(entries, firsts.tolist(), large.tolist(), strict=True):
            if is_large:
                labels[first][hash(repr(entry.labels).casefold())] += 1
    mixed = [first for first, counts in labels.items() if max(counts.values()) < LEAST_AGREEMENT * counts.total()]
    return np.isin(firsts, mixed)


class Placed(NamedTuple):
    entry: Entry
    split: Split
    group: str
    twin: int | None  # the hash of a state that more than one record has


@dataclass(frozen=True)
class Assignment:
    places: NDArray[np.int8]  # an index into SPLITS, and past its end into REASONS
    states: NDArray[np.uint64]
    groups: NDArray[np.uint64]  # of its `data.group` cell, or else of its state
    units: NDArray[np.uint64]  # the group whose split it shares, and with which it is one piece of evidence
    families: Families
    test_from: datetime | None
    splittable: int  # the rows of `data.train`

    def placed(self, entries: Iterable[Entry], aside: list[Aside] | None = None) -> Iterator[Placed]:
        _, index, counts = np.unique(self.states, return_inverse=True, return_counts=True)
        columns = (self.places.data, self.states.data, self.units.data, (counts[index] > 1).data)
        for entry, place, state, group, repeated in zip(entries, *columns, strict=True):
            if place < len(SPLITS):
                yield Placed(entry, SPLITS[place], f"{group:016x}", state if repeated else None)
            elif aside is not None:
                aside.append(Aside(entry.source, entry.line, REASONS[place - len(SPLITS)]))

    def count(self, split: Split) -> int:
        return int(np.count_nonzero(self.places == SPLITS.index(split)))

    @property
    def duplicates(self) -> int:
        kept = self.states[self.places < len(SPLITS)]
        return len(kept) - len(np.unique(kept))

    @property
    def near_duplicates(self) -> int:
        """Apart from the exact ones."""
        kept = np.flatnonzero(self.places < len(SPLITS))
        distinct = kept[np.unique(self.states[kept], return_index=True)[1]]
        return len(distinct) - len(np.unique(self.families.firsts[distinct]))

    @property
    def repeated_test_rows(self) -> int:
        """Those with a copy or a near-duplicate outside the test set, which was set aside."""
        tested, aside = np.flatnonzero(self.places == TEST), np.flatnonzero(self.places >= len(SPLITS))
        repeated = np.isin(self.states[tested], self.states[aside]) | (self.families.repeated(tested, aside) >= 0)
        return int(repeated.sum())


def assign(entries: Spool, data: DataParams) -> Assignment:
    origins, state_hashes, group_hashes, times = array("b"), array("Q"), array("Q"), array("d")
    bound, repeats = array("b"), Counter[str]()
    for entry, plain in _with_plain_states(entries):
        bound.append(entry.only_trains)
        origins.append(SPLITS.index(entry.origin))
        state_hashes.append(state_hash(entry.state))
        own = state_hashes[-1] if plain is entry.state else state_hash(plain)
        if recurs_by_chance(plain):  # so it is no copy of an equal row
            repeats[key := f"{entry.origin} {own}"] += 1
            own = state_hashes[-1] = number_hash(f"{key} {repeats[key]}")
        group_hashes.append(number_hash(entry.group) if entry.group else own)
        times.append(entry.time)
    places, states, groups = np.array(origins), np.array(state_hashes), np.array(group_hashes)
    families = _find_families(entries, len(places), wanted=data.group_near_duplicates)
    leaders = _leaders(groups, families.firsts)
    buckets = (groups[leaders] >> np.uint64(32)) / 2**32
    free, test_from = (places == TRAIN) & (np.array(bound) == 0), None
    if not data.validation:
        places[free & (buckets >= 1 - data.validation_share)] = VALIDATION
    if data.time and free.any():
        test_from = _test_period(np.array(times)[free], data)
        places[free & (np.array(times) >= test_from.timestamp())] = TEST
    elif not data.test and TEST not in places:
        places[free & (buckets < data.test_share)] = TEST
    reasons = count(len(SPLITS))
    for held_out in (TEST, VALIDATION):
        held = np.flatnonzero(places == held_out)
        for keys in (states, groups):
            places[(places < held_out) & np.isin(keys, keys[held])] = next(reasons)
        learnt = np.flatnonzero(places < held_out)
        places[learnt[families.repeated(learnt, held) >= 0]] = next(reasons)
    # Named within its split, since a model that learnt a unit is taken to have seen every row of that name.
    units = groups[_firsts(leaders * (len(SPLITS) + len(REASONS)) + places)]
    return Assignment(places, states, groups, units, families, test_from, int(free.sum()))


def _with_plain_states(entries: Iterable[Entry]) -> Iterator[tuple[Entry, JsonValue]]:
    """So that a table is split alike, whichever decimal mark and spelling of dates it was saved with."""
    for _, of_file in groupby(entries, lambda entry: entry.source):
        first = list(islice(of_file, STYLED_ROWS))
        plain = plain_speller([entry.state for entry in first])
        yield from ((entry, plain(entry.state)) for entry in chain(first, of_file))


def _leaders(groups: Keys, families: Rows) -> Rows:
    """For each row, the row whose group decides its split.

    A group that holds copies of one message follows the first such copy. One with several messages, such as a
    customer, follows nothing, or a few common templates would join all customers into one.
    """
    firsts = _firsts(groups)
    mixed = np.isin(firsts, firsts[families != families[firsts]])
    return np.where(mixed, firsts, firsts[families])


def _firsts(keys: Keys | Rows) -> Rows:
    _, firsts, index = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[index]


def _test_period(times: NDArray[np.float64], data: DataParams) -> datetime:
    if data.test_from:
        return datetime.combine(data.test_from, time(), UTC)
    return datetime.fromtimestamp(np.quantile(times, 1 - data.test_share, method="higher"), UTC)


def row_keys(assignment: Assignment) -> RowKeys:
    places, groups, families = assignment.places, assignment.groups, assignment.families
    wordings = (families.sketches.templates, families.sketches.messages)
    learnt, tested, aside = places < TEST, np.flatnonzero(places == TEST), np.flatnonzero(places > TEST)
    # A record bears the name of its unit, so its own group would be lost.
    own = np.concatenate([_stored(groups[learnt & (groups != assignment.units)]), *(keys[learnt] for keys in wordings)])
    twins = families.repeated(aside, tested)
    rows, twins = np.append(tested, aside[twins >= 0]), np.append(tested, twins[twins >= 0])
    keys = [_stored(assignment.states[rows]), _stored(groups[rows]), *(keys[rows] for keys in wordings)]
    return RowKeys(
        learnt=np.unique(own[own > 0]),
        test_families=families.firsts[tested],
        keys=np.concatenate(keys),
        families=np.tile(families.firsts[twins], len(keys)),
    )


def _stored(groups: Keys) -> Keys:
    return np.array([group_hash(f"{group:016x}") for group in groups.tolist()], np.uint64)
