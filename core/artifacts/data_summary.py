"""out/data/summary.json: what a careful person would look for in the data."""

from deciderflow.core.data.questions import QuestionType
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.workspace import Split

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
