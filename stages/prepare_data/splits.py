"""Which split each entry joins. Apart from a split by time, an entry's own content decides."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.data.identity import number_hash, state_hash
from deciderflow.core.params.data import DataParams
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.stages.prepare_data.entries import Aside, Entry

TRAIN, VALIDATION, TEST = range(3)
REASONS = [
    "its state is in the test set",
    "its group is in the test set",
    "its state is in the validation set",
    "its group is in the validation set",
]


class Placed(NamedTuple):
    entry: Entry
    split: Split
    group: str
    twin: int | None  # the hash of a state that more than one record has


@dataclass(frozen=True)
class Assignment:
    places: NDArray[np.int8]  # an index into SPLITS, and past its end into REASONS
    states: NDArray[np.uint64]
    groups: NDArray[np.uint64]
    test_from: datetime | None

    def placed(self, entries: Iterable[Entry], aside: list[Aside] | None = None) -> Iterator[Placed]:
        _, index, counts = np.unique(self.states, return_inverse=True, return_counts=True)
        columns = (self.places.data, self.states.data, self.groups.data, (counts[index] > 1).data)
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


def assign(entries: Iterable[Entry], data: DataParams) -> Assignment:
    origins, state_hashes, group_hashes, times = array("b"), array("Q"), array("Q"), array("d")
    bound = array("b")
    for entry in entries:
        bound.append(entry.only_trains)
        origins.append(SPLITS.index(entry.origin))
        state_hashes.append(state_hash(entry.state))
        group_hashes.append(number_hash(entry.group) if entry.group else state_hashes[-1])
        times.append(entry.time)
    places, states, groups = np.array(origins), np.array(state_hashes), np.array(group_hashes)
    buckets = (groups >> np.uint64(32)) / 2**32
    free, test_from = (places == TRAIN) & (np.array(bound) == 0), None
    if not data.validation:
        places[free & (buckets >= 1 - data.validation_share)] = VALIDATION
    if data.time and free.any():
        test_from = _test_period(np.array(times)[free], data)
        places[free & (np.array(times) >= test_from.timestamp())] = TEST
    elif not data.test and TEST not in places:
        places[free & (buckets < data.test_share)] = TEST
    leaks = [(TEST, states), (TEST, groups), (VALIDATION, states), (VALIDATION, groups)]
    for reason, (held_out, keys) in enumerate(leaks, len(SPLITS)):
        places[(places < held_out) & np.isin(keys, keys[places == held_out])] = reason
    return Assignment(places, states, groups, test_from)


def _test_period(times: NDArray[np.float64], data: DataParams) -> datetime:
    if data.test_from:
        return datetime.combine(data.test_from, time(), UTC)
    return datetime.fromtimestamp(np.quantile(times, 1 - data.test_share, method="higher"), UTC)
