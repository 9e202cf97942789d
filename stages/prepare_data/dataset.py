"""The user's data, read, split and checked. `init` tries its proposal here before it writes anything."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from deciderflow.core.data.records import Record
from deciderflow.core.data.text import counted
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import DataParams
from deciderflow.core.workspace import Split
from deciderflow.stages.prepare_data.dialects import RecordLabels
from deciderflow.stages.prepare_data.entries import Aside, Spool
from deciderflow.stages.prepare_data.option_order import OptionOrder
from deciderflow.stages.prepare_data.sources import Remarks, read_entries
from deciderflow.stages.prepare_data.splits import assign
from deciderflow.stages.prepare_data.table_labels import TableLabels


class Dataset:
    def __init__(
        self,
        root: Path,
        files: Mapping[Split, Sequence[str]],
        data: DataParams,
        order: OptionOrder,
        scratch: IO[bytes],
        added: Sequence[str] = (),
    ) -> None:
        self.aside: list[Aside] = []
        self.notes: list[str] = []
        self._entries = Spool(scratch, read_entries(root, files, added, data, Remarks(self.aside, self.notes)))
        self.assignment = assign(self._entries, data)
        self._check_splits(data)
        placed = self.assignment.placed(self._entries, self.aside)
        self.labels = TableLabels(placed, data, order) if data.questions else RecordLabels(placed)
        self.aside.sort()
        self.notes += self.labels.notes

    def __iter__(self) -> Iterator[tuple[Record, Split, int | None]]:
        """Each record, its split, and the hash of its state where another record has the same."""
        for entry, split, group, twin in self.assignment.placed(self._entries):
            yield Record(entry.state, list(self.labels.decisions(entry)), group, entry.source, entry.line), split, twin

    def _check_splits(self, data: DataParams) -> None:
        rows = len(self.assignment.places)
        if not rows:
            reasons = Counter(each.reason for each in self.aside)
            causes = "".join(f" Set aside {counted(count, 'row')} ({reason})." for reason, count in reasons.items())
            raise UserError(f"data.train: {data.train} has no rows with a state and a label.{causes} Add some.")
        for split in ("train", "test"):
            if not self.assignment.count(split):
                key = "test" if data.test else "test_from" if data.test_from else "time" if data.time else "test_share"
                raise UserError(
                    f"data.{key}: of {counted(rows, 'labelled row')}, none is left for the {split} set. Rows with one "
                    f"state or group share a split. Add different rows, or change `data.{key}`.{self._copies()}"
                )

    def _copies(self) -> str:
        distinct = np.unique(self.assignment.states, return_index=True)[1]
        if (messages := len(np.unique(self.assignment.families.firsts[distinct]))) == len(distinct):
            return ""
        return (
            f" So far they are copies of {counted(messages, 'message')}. If their numbers or names decide the answer, "
            "set `data.group_near_duplicates: false`."
        )
