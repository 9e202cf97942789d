"""The entries in families of near-duplicates."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.stages.prepare_data.entries import Spool
from deciderflow.stages.prepare_data.near_duplicates import CommonClauses, Rows, Sketches, sketch

LARGE_ROWS, LARGE_SHARE = 20, 0.05  # a large family is over both
LEAST_AGREEMENT = 0.95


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


def find_families(entries: Spool, count: int, *, wanted: bool) -> Families:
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
