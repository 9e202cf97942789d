"""Counts over the records, as they pass on their way to the splits."""

from collections import Counter
from collections.abc import Mapping

from deciderflow.core.formats.data import LISTED, Conflict, QuestionSummary
from deciderflow.core.questions import Question, QuestionType
from deciderflow.core.text import as_text
from deciderflow.core.workspace import SPLITS, Split
from deciderflow.data.records import Decision, Record

RARE = 5  # a class with fewer training rows is hardly learnt
# Records that carry their own questions may each have new ids and options. Past this many, they are counted together.
MOST_NAMES = 1000
OTHERS = "(others)"


class DatasetCounts:
    def __init__(self, fixed: Mapping[str, Question]) -> None:
        self.rows: dict[Split, int] = dict.fromkeys(SPLITS, 0)
        self.conflicts: list[Conflict] = []
        self.conflicting: set[int] = set()
        self._fixed = fixed
        self._types: dict[str, QuestionType] = {id: question.type for id, question in fixed.items()}
        self._labels = {id: {split: Counter[str]() for split in SPLITS} for id in fixed}
        self._earlier: dict[int, tuple[str, str, int]] = {}

    def add(self, record: Record, split: Split, twin: int | None) -> None:
        self.rows[split] += 1
        for decision in record.decisions:
            if decision.id in self._fixed:
                self._labels[decision.id][split][decision.label] += 1
            else:
                self._add_varying(decision, split)
            if twin is not None:
                self._compare(record, decision, twin)

    def questions(self, spellings: Mapping[str, dict[str, list[str]]]) -> dict[str, QuestionSummary]:
        return {id: self._summary(id, spellings.get(id, {})) for id in self._labels}

    def _add_varying(self, decision: Decision, split: Split) -> None:
        id = decision.id if decision.id in self._labels or len(self._labels) < MOST_NAMES else OTHERS
        if id not in self._labels:
            self._labels[id] = {each: Counter() for each in SPLITS}
            self._types[id] = decision.question.type
        counts = self._labels[id][split]
        counts[decision.label if decision.label in counts or len(counts) < MOST_NAMES else OTHERS] += 1

    def _compare(self, record: Record, decision: Decision, twin: int) -> None:
        key = hash((twin, decision.id, decision.question.key))
        label, source, line = self._earlier.setdefault(key, (decision.label, record.source, record.line))
        if label != decision.label and twin not in self.conflicting:
            self.conflicting.add(twin)
            if len(self.conflicts) < LISTED:
                places = [f"{source}, line {line}", f"{record.source}, line {record.line}"]
                self.conflicts.append(Conflict(question=decision.id, places=places, labels=[label, decision.label]))

    def _summary(self, id: str, spellings: dict[str, list[str]]) -> QuestionSummary:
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
            unlabelled=max(0, sum(self.rows.values()) - total.total()),
            rare=[name for name in options if 0 < splits["train"][name] < RARE],
            absent={split: [name for name in options if not splits[split][name]] for split in SPLITS},
            unknown={name: total[name] for name in others} if question else {},
            spellings=spellings,
        )
