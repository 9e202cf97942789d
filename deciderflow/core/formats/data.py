"""What the prepare_data stage leaves in out/data beside the records."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.questions import QuestionType
from deciderflow.core.workspace import Split

ROW_KEYS_FILE = "row_keys.npz"
LISTED = 100  # the most entries of one kind in the summary; set_aside.jsonl has every row


class SetAside(Frozen):
    source: str
    line: int
    reason: str


class Conflict(Frozen):
    """One state with two labels for one question."""

    question: str
    places: list[str]
    labels: list[str]


class QuestionSummary(Frozen):
    """Labels go by their option's name: `true` and `false` for a noul; `0`, `1`, ... for a score."""

    type: QuestionType
    labels: dict[str, int]  # over all splits
    splits: dict[Split, dict[str, int]]
    levels: list[str] | None  # what a score's names stand for
    unlabelled: int  # records kept for their other questions
    rare: list[str]
    absent: dict[Split, list[str]]
    unknown: dict[str, int]  # test labels that are no option
    spellings: dict[str, list[str]]  # of the classes that were written in more than one way


class CutStates(Frozen):
    limit: int
    records: int
    longest: int  # in tokens, and 0 where none is cut
    tokens_lost: int
    share_lost: float  # of the tokens in the states that are cut


class DataSummary(StoredFile):
    format: int = 2
    rows: dict[Split, int]
    rows_read: int  # those in the splits and those set aside
    questions: dict[str, QuestionSummary]
    duplicates: int  # records whose state an earlier record has; they are kept
    near_duplicates: int = 0  # other records that nearly repeat an earlier one; they are kept
    repeated_test_rows: int = 0  # those whose copies or near-duplicates were set aside
    conflicting_states: int
    conflicts: list[Conflict]
    cut: CutStates
    set_aside_counts: dict[str, int]  # by reason
    set_aside: list[SetAside]
    notes: list[str]  # the sentences that the console shows; they hold labels, but no state

    def describe_repeats(self) -> str:
        if not self.repeated_test_rows:
            return ""
        return (
            f"The training data repeats or nearly repeats {self.repeated_test_rows:,} of the {self.rows['test']:,} "
            "test rows. Those copies were set aside, so that the model does not learn the test's answers."
        )


class RowKeys(NamedTuple):
    """The hashes by which one run's test rows are found among the rows that another learnt.

    A record's own state and group give its other hashes. These need all the data.
    """

    learnt: NDArray[np.uint64]  # of the training and validation rows
    test_families: NDArray[np.intp]  # for each test row, its family of near-duplicates
    keys: NDArray[np.uint64]  # of all the rows of those families, those set aside included
    families: NDArray[np.intp]  # for each key

    @classmethod
    def read(cls, folder: Path) -> "RowKeys":
        """Data that was prepared before near-duplicates were looked for has none."""
        if not (folder / ROW_KEYS_FILE).exists():
            return cls(np.empty(0, np.uint64), np.empty(0, np.intp), np.empty(0, np.uint64), np.empty(0, np.intp))
        with np.load(folder / ROW_KEYS_FILE) as arrays:
            return cls(**arrays)

    def write(self, folder: Path) -> None:
        np.savez(folder / ROW_KEYS_FILE, **self._asdict())

    def test_rows_in(self, seen: NDArray[np.uint64]) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.test_families, self.families[np.isin(self.keys, seen)]))
