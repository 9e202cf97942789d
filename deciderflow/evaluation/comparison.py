"""Put the test set to two models, each with its own questions, on the rows that neither has seen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deciderflow.core.console import with_progress
from deciderflow.core.formats.estimates import ClassChange, Comparison, Difference, QuestionComparison
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.data.records import Decision, Record, fixed_questions
from deciderflow.models.folder import Hashes, ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.models.seen_rows import seen_test_rows
from deciderflow.stats.bootstrap import paired_difference

MOST_QUESTIONS = 100
MOST_CLASSES = 255


class Pair(NamedTuple):
    """One decision, and how each model answered it."""

    question: str
    group: str
    label: str
    a: str
    b: str
    shared: bool  # both models have the label among their options


@dataclass(frozen=True)
class Candidate:
    name: str
    folder: ModelFolder
    seen: Hashes
    answers: Sequence[str] | None = None  # to every test decision, where they are known already


class Case(NamedTuple):
    place: int  # among the test set's decisions
    record: Record
    decision: Decision
    asked: tuple[Question, Question]  # of A and of B


class PairedAnswers(NamedTuple):
    cases: list[Case]
    pairs: list[Pair]
    comparison: Comparison


def compare_models(workspace: Workspace, a: Candidate, b: Candidate, device: str) -> PairedAnswers:
    cases, notes = _fair_cases(workspace, a, b)
    answers = [_answers(workspace, each, side, cases, device) for side, each in enumerate((a, b))]
    pairs = [
        Pair(each.id, record.group, each.label, first, second, all(each.label in own.names for own in asked))
        for (_, record, each, asked), first, second in zip(cases, *answers, strict=True)
    ]
    return PairedAnswers(cases, pairs, compare_pairs(pairs, notes))


def _fair_cases(workspace: Workspace, a: Candidate, b: Candidate) -> tuple[list[Case], list[str]]:
    fixed, records = fixed_questions(workspace).questions, list(open_split(workspace, "test"))
    seen = seen_test_rows(workspace, records, np.concatenate([a.seen, b.seen]))
    notes = []
    if seen.any():
        notes.append(
            f"Left out {seen.sum():,} of {len(records):,} test rows, which one of the two learnt or had a copy of."
        )
    learnt = [each.folder.questions for each in (a, b)]
    answers_any = [each.folder.is_decoder for each in (a, b)]
    decisions = ((index, each) for index, record in enumerate(records) for each in record.decisions)
    cases, unlike = [], set()
    for place, (index, decision) in enumerate(decisions):
        first, second = (
            _as_learnt(decision, own if decision.id in fixed or not free else {})
            for own, free in zip(learnt, answers_any, strict=True)
        )
        if first is None or second is None:
            unlike.add(decision.id)
        elif not seen[index]:
            cases.append(Case(place, records[index], decision, (first, second)))
    if unlike:
        notes.append(f"Left out {', '.join(sorted(unlike))}, which one of the two lacks, or has in another form.")
    for each, own in zip((a, b), learnt, strict=True):
        if dropped := [name for name in own if name not in fixed]:
            notes.append(f"{each.name} answers {', '.join(dropped)}, which the data no longer asks.")
    return cases, notes


def _as_learnt(decision: Decision, learnt: dict[str, Question]) -> Question | None:
    """None where the model's answers would not mean what the labels do."""
    if not learnt:
        return decision.question
    own, asked = learnt.get(decision.id), decision.question
    if own is None or own.type != asked.type or (own.type == "score" and own.names != asked.names):
        return None
    return own


def _answers(workspace: Workspace, candidate: Candidate, side: int, cases: Sequence[Case], device: str) -> list[str]:
    if candidate.answers is not None:
        return [candidate.answers[case.place] for case in cases]
    if not cases:
        return []
    scored = (
        kind_of(candidate.folder)
        .open_scorer(candidate.folder, device, workspace)
        .probabilities((each.record.state, each.asked[side]) for each in cases)
    )
    shown = with_progress(scored, len(cases), f"Scoring the test set with {candidate.name}")
    return [case.asked[side].names[int(each.argmax())] for case, each in zip(cases, shown, strict=True)]


def compare_pairs(pairs: Sequence[Pair], notes: list[str]) -> Comparison:
    asked = defaultdict(list)
    for each in pairs:
        asked[each.question].append(each)
    most = sorted(asked, key=lambda name: -len(asked[name]))[:MOST_QUESTIONS]
    questions = {name: _compare_question(asked[name]) for name in most}
    return Comparison(questions=questions, pooled=_difference(pairs) if len(asked) > 1 else None, notes=notes)


def _compare_question(pairs: Sequence[Pair]) -> QuestionComparison:
    labelled = Counter(each.label for each in pairs)
    a, b = (
        Counter(each.a for each in pairs if each.a == each.label),
        Counter(each.b for each in pairs if each.b == each.label),
    )
    shared = [each for each in pairs if each.shared]
    common = {each.label for each in shared}
    classes = [
        ClassChange(name=name, labelled=count, a=a[name] / count, b=b[name] / count, shared=name in common)
        for name, count in labelled.most_common(MOST_CLASSES)
    ]
    return QuestionComparison(
        all=_difference(pairs),
        shared=_difference(shared) if 0 < len(shared) < len(pairs) else None,
        classes=sorted(classes, key=lambda each: (each.b - each.a, each.name)),
    )


def _difference(pairs: Sequence[Pair]) -> Difference:
    a, b = [each.a == each.label for each in pairs], [each.b == each.label for each in pairs]
    gain = paired_difference(b, a, [each.group for each in pairs])
    return Difference(decisions=len(pairs), a=sum(a) / len(a), b=sum(b) / len(b), gain=gain)
