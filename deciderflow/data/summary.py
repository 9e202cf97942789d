"""out/data/summary.json: what a careful person would look for in the data, in figures and in words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from pydantic import JsonValue
from tokenizers import Tokenizer

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.data import LISTED, Conflict, CutStates, DataSummary, QuestionSummary, SetAside
from deciderflow.core.questions import QuestionType
from deciderflow.core.text import as_text, counted, is_alike, listed, nearest, quoted
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.data.dataset import Dataset
from deciderflow.data.dialects import MOST_NAMES
from deciderflow.data.prompts import limited_text
from deciderflow.data.records import NONE, Decision, Record
from deciderflow.data.sources import Aside

RARE = 5  # a class with fewer training rows is hardly learnt
OTHERS = "(others)"  # the ids or the options past MOST_NAMES
MOST_QUESTIONS = 8


class CutCounter:
    """Counts the states that decider-ai will cut. The records keep their whole state."""

    def __init__(self, base_folder: Callable[[], Path], conventions: Conventions) -> None:
        self._base_folder = base_folder
        self._conventions = conventions
        self._lengths: list[int] = []

    def add(self, state: JsonValue) -> None:
        text, limit = limited_text(state, self._conventions.layout), self._conventions.max_state_tokens
        # A token holds at least a byte, but for the one that some tokenizers put in front.
        if len(text.encode()) >= limit:
            length = len(self._tokenizer.encode(text, add_special_tokens=False))
            if length > limit:
                self._lengths.append(length)

    def result(self) -> CutStates:
        limit, total = self._conventions.max_state_tokens, sum(self._lengths)
        lost = total - limit * len(self._lengths)
        return CutStates(
            limit=limit,
            records=len(self._lengths),
            longest=max(self._lengths, default=0),
            tokens_lost=lost,
            share_lost=lost / (total or 1),
        )

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        folder = self._base_folder()
        try:
            if (folder / "tokenizer.json").exists():
                tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            else:
                from transformers import AutoTokenizer  # slow to import, and able to convert the older formats

                tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
        except Exception as problem:  # the tokenizers library raises no narrower kind
            raise UserError(f"model.base: its tokenizer cannot be used ({problem}). Choose another base.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


class DatasetCounts:
    """Counts over the records, as they pass on their way to the splits."""

    def __init__(self, dataset: Dataset, cuts: CutCounter) -> None:
        self._dataset, self._cuts = dataset, cuts
        self._fixed = fixed = dataset.labels.fixed.questions
        self._rows: dict[Split, int] = dict.fromkeys(SPLITS, 0)
        self._conflicts: list[Conflict] = []
        self._conflicting: set[int] = set()
        self._types: dict[str, QuestionType] = {id: question.type for id, question in fixed.items()}
        self._labels = {id: {split: Counter[str]() for split in SPLITS} for id in fixed}
        self._earlier: dict[int, tuple[str, str, int]] = {}

    def add(self, record: Record, split: Split, twin: int | None) -> None:
        self._rows[split] += 1
        self._cuts.add(record.state)
        for decision in record.decisions:
            if decision.id in self._fixed:
                self._labels[decision.id][split][decision.label] += 1
            else:
                self._add_varying(decision, split)
            if twin is not None:
                self._compare(record, decision, twin)

    def summary(self) -> DataSummary:
        aside, assignment = self._dataset.aside, self._dataset.assignment
        summary = DataSummary(
            rows=self._rows,
            rows_read=sum(self._rows.values()) + len(aside),
            questions={id: self._question(id) for id in self._labels},
            duplicates=assignment.duplicates,
            near_duplicates=assignment.near_duplicates,
            repeated_test_rows=assignment.repeated_test_rows,
            conflicting_states=len(self._conflicting),
            conflicts=self._conflicts,
            cut=self._cuts.result(),
            set_aside_counts=Counter(row.reason for row in aside),
            set_aside=[SetAside(**row._asdict()) for row in aside[:LISTED]],
            notes=[],
        )
        test_from = assignment.test_from
        period = [f"The test set is the rows from {test_from:%Y-%m-%d %H:%M} UTC on."] if test_from else []
        return summary.model_copy(update={"notes": [*period, *self._dataset.notes, *_findings(summary, aside)]})

    def _add_varying(self, decision: Decision, split: Split) -> None:
        id = decision.id if decision.id in self._labels or len(self._labels) < MOST_NAMES else OTHERS
        if id not in self._labels:
            self._labels[id] = {name: Counter() for name in SPLITS}
            self._types[id] = decision.question.type
        counts = self._labels[id][split]
        counts[decision.label if decision.label in counts or len(counts) < MOST_NAMES else OTHERS] += 1

    def _compare(self, record: Record, decision: Decision, twin: int) -> None:
        key = hash((twin, decision.id, decision.question.key))
        label, source, line = self._earlier.setdefault(key, (decision.label, record.source, record.line))
        if label != decision.label and twin not in self._conflicting:
            self._conflicting.add(twin)
            if len(self._conflicts) < LISTED:
                places = [f"{source}, line {line}", f"{record.source}, line {record.line}"]
                self._conflicts.append(Conflict(question=decision.id, places=places, labels=[label, decision.label]))

    def _question(self, id: str) -> QuestionSummary:
        splits, question = self._labels[id], self._fixed.get(id)
        total = sum(splits.values(), Counter[str]())
        options = question.names if question else []
        others = sorted(set(total) - set(options))
        is_score = question is not None and question.type == "score"
        return QuestionSummary(
            type=self._types[id],
            labels={name: total[name] for name in options + others},
            splits={split: {name: counts[name] for name in options + others} for split, counts in splits.items()},
            levels=list(map(as_text, question.criteria or [])) if question and is_score else None,
            unlabelled=max(0, sum(self._rows.values()) - total.total()),
            rare=[name for name in options if 0 < splits["train"][name] < RARE],
            absent={split: [name for name in options if not splits[split][name]] for split in SPLITS},
            unknown={name: total[name] for name in others} if question else {},
            spellings=self._dataset.labels.spellings.get(id, {}),
        )


def overview(summary: DataSummary) -> Iterator[str]:
    if not summary.rows_read:
        yield "No person has labelled a row yet."
        return
    rows = ", ".join(f"{summary.rows[split]:,} {split}" for split in SPLITS)
    yield f"Read {counted(summary.rows_read, 'row')}: {rows}, {sum(summary.set_aside_counts.values()):,} set aside."
    for id, question in list(summary.questions.items())[:MOST_QUESTIONS]:
        names = list(question.labels)
        if len(names) > 10:
            names = sorted(names, key=lambda name: -question.labels[name])[:3]
        counts = [f"{quoted(_shown(question, name))} {question.labels[name]:,}" for name in names]
        if more := len(question.labels) - len(names):
            counts.append(f"and {more:,} more classes")
        yield f"  {id} ({question.type}): {', '.join(counts)}"
    if len(summary.questions) > MOST_QUESTIONS:
        yield f"  and {counted(len(summary.questions) - MOST_QUESTIONS, 'more question')}, in out/data/summary.json"


def aside_notes(aside: Sequence[Aside]) -> Iterator[str]:
    for reason, count in Counter(row.reason for row in aside).items():
        first, *others = islice((row for row in aside if row.reason == reason), 4)
        lines = [str(row.line) for row in (first, *others) if row.source == first.source][:3]
        place = f"{first.source}, line{'s' * (len(lines) > 1)} {', '.join(lines)}"
        yield f"Set aside {counted(count, 'row')} ({reason}), {'the first ' * (count > len(lines))}at {place}."


def _findings(summary: DataSummary, aside: Sequence[Aside]) -> Iterator[str]:
    yield from aside_notes(aside)
    if len(aside) > 3:
        yield "out/data/set_aside.jsonl lists the rows that were set aside."
    if summary.duplicates:
        yield f"Kept {counted(summary.duplicates, 'duplicate')} of an earlier state, each in the split of its twin."
    if summary.near_duplicates:
        yield (
            f"Kept {counted(summary.near_duplicates, 'near-duplicate')} of an earlier row, such as one message with "
            "another order number. Each is in the split of its twin."
        )
    if summary.repeated_test_rows:
        yield summary.describe_repeats()
    for conflict in summary.conflicts[:1]:
        yield (
            f"Found conflicting labels for {counted(summary.conflicting_states, 'state')}, such as at "
            f"{' and '.join(conflict.places)} ({conflict.question}). All are kept."
        )
    if (cut := summary.cut).records:
        yield (
            f"{counted(cut.records, 'state')} will be cut at {cut.limit:,} tokens, losing {cut.share_lost:.0%} of "
            f"those tokens; the longest has {cut.longest:,}. Raise `model.max_state_tokens` to keep more."
        )
    notes = [note for id, question in summary.questions.items() for note in _about(id, question, summary)]
    yield from notes[: 2 * MOST_QUESTIONS]
    if len(notes) > 2 * MOST_QUESTIONS:
        yield "out/data/summary.json has the rare and absent classes of the other questions."


def _about(id: str, question: QuestionSummary, summary: DataSummary) -> Iterator[str]:
    def shown(names: Sequence[str]) -> str:
        return listed((_shown(question, name) for name in names), 5)

    if question.rare:
        yield f"{id}: fewer than {RARE} training rows have {shown(question.rare)}."
    common = [name for name, count in question.splits["train"].items() if count >= RARE]
    for name in [name for name in question.labels if name not in (*common, NONE) and question.type == "choice"][:100]:
        if common and question.labels[name] < RARE and is_alike(name, near := nearest(name, common)):
            yield f"{id}: {quoted(name)} is rare, and may be a typo of {quoted(near)}."
    for split, names in question.absent.items():
        if names and summary.rows[split]:
            yield f"{id}: no {split} row has {shown(names)}."
    if unknown := {name: count for name, count in question.unknown.items() if name != NONE}:
        rows = counted(sum(unknown.values()), "unknown case")
        yield f"{id}: no option is {shown(list(unknown))}, so the test set keeps {rows}."


def _shown(question: QuestionSummary, name: str) -> str:
    return question.levels[int(name)] if question.levels and name != NONE else name
