"""Two models on the same test decisions: for the gate, for `compare`, and for a converted export."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deciderflow.core.aliases import NO_ALIASES, Aliases
from deciderflow.core.console import with_progress
from deciderflow.core.formats.evidence import (
    METRICS_FILE,
    PREDICTIONS_FILE,
    ClassChange,
    Comparison,
    Difference,
    Metrics,
    QuestionComparison,
    read_predictions,
)
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.data.records import Decision, Record, fixed_questions
from deciderflow.evaluation.outcomes import Scored
from deciderflow.models.folder import Hashes, ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.models.scorer import Scorer
from deciderflow.models.seen_rows import candidate_rows, seen_test_rows
from deciderflow.stats.bootstrap import paired_difference
from deciderflow.stats.probabilities import Probabilities

MOST_QUESTIONS = 100
MOST_CLASSES = 255
SUSPECT_FALL = 0.2
CHECKS_NOTE = (
    "Blind checks stand in for a test set. They are drawn among a model's surest answers, "
    "so both figures are higher than on all messages."
)
RETIRED_ANSWER = "(retired)"  # no label makes it right, not even (none)


class Pair(NamedTuple):
    """One decision, and how each model answered it."""

    record: Record
    decision: Decision
    a: str
    b: str
    shared: bool  # both models have the label among their options

    @property
    def label(self) -> str:
        return self.decision.label


@dataclass(frozen=True)
class Candidate:
    name: str
    folder: ModelFolder
    seen: Hashes
    answers: Sequence[str] | None = None  # to every test decision, where they are known already


class _Learnt(NamedTuple):
    """A question as one model knows it."""

    question: Question
    names: list[str]  # for each of its options, the test set's name for it


class _Case(NamedTuple):
    place: int  # among the test set's decisions
    record: Record
    decision: Decision
    asked: tuple[list[_Learnt], list[_Learnt]]  # of A and of B; several where a multilabel's labels were merged


def compare_models(
    workspace: Workspace,
    a: Candidate,
    b: Candidate,
    device: str,
    aliases: Aliases = NO_ALIASES,
    checked: Sequence[Record] = (),
) -> tuple[Comparison, list[Pair]]:
    """Each is asked its own questions, on the test and `checked` rows that neither has seen, through the `aliases`."""
    cases, notes = _fair_cases(workspace, a, b, aliases, checked)
    first, second = (_answers(workspace, model, side, cases, device) for side, model in enumerate((a, b)))
    pairs = [
        Pair(record, decision, of_a, of_b, all(decision.label in own[0].names for own in asked))
        for (_, record, decision, asked), of_a, of_b in zip(cases, first, second, strict=True)
    ]
    return compare_pairs(pairs, notes), pairs


def compare_with_champion(
    workspace: Workspace, name: str, folder: Path, device: str, aliases: Aliases, checked: Sequence[Record] = ()
) -> Comparison:
    """The champion in `folder` is A, and the workspace's evaluated model is B."""
    answers = [prediction.answer for prediction in read_predictions(workspace.eval / PREDICTIONS_FILE)]
    seen, champion = candidate_rows(workspace, workspace.root), ModelFolder(folder)
    candidate = Candidate("the candidate", ModelFolder(workspace.model), seen, None if checked else answers)
    holder = Candidate(name, champion, champion.seen_rows)
    found, _ = compare_models(workspace, holder, candidate, device, aliases, checked)
    doubts = _doubts(found, name, Metrics.read(folder / METRICS_FILE))
    return found.model_copy(update={"notes": [*found.notes, *doubts]})


def compare_conversion(original: Scorer, name: str, converted: Scored) -> tuple[Comparison, float]:
    """With the original as A, and the largest change of a probability."""
    cases = converted.cases
    scored = original.probabilities(case.request for case in cases)
    before = list(with_progress(scored, len(cases), f"Scoring it with {name}"))
    pairs = [
        Pair(record, decision, decision.question.names[found.argmax()], answer, True)
        for (record, decision, _), found, answer in zip(cases, before, converted.outcomes.answer, strict=True)
    ]
    gaps = (float(np.abs(old - new).max()) for old, new in zip(before, converted.probabilities, strict=True))
    return compare_pairs(pairs, []), max(gaps, default=0)


def _doubts(comparison: Comparison, champion: str, at_release: Metrics) -> Iterator[str]:
    """Wrong test labels make a sound champion look as poor as the candidate, so no loss would show."""
    for name, question in comparison.questions.items():
        then, now = at_release.questions.get(name), question.shared or question.all
        if then and then.accuracy - now.a > max(SUSPECT_FALL, 1.96 * math.sqrt(0.25 / then.n + 0.25 / now.decisions)):
            yield (
                f"Warning: {name}: {champion} was {then.accuracy:.1%} accurate at its release, and is {now.a:.1%} now. "
                "Unless the traffic has changed, check the test labels. `gate.min_accuracy` guards against bad ones."
            )


def _fair_cases(
    workspace: Workspace, a: Candidate, b: Candidate, aliases: Aliases, checked: Sequence[Record]
) -> tuple[list[_Case], list[str]]:
    fixed, records = fixed_questions(workspace).questions, [*open_split(workspace, "test"), *checked]
    seen = seen_test_rows(workspace, records, np.concatenate([a.seen, b.seen]))
    notes, rows = [CHECKS_NOTE] * bool(checked), "rows" if checked else "test rows"
    if seen.any():
        notes.append(
            f"Left out {seen.sum():,} of {len(records):,} {rows}, which one of the two learnt or had a copy of."
        )
    learnt = [model.folder.questions for model in (a, b)]
    known = [{id: _as_learnt(id, asked, own, aliases) for id, asked in fixed.items()} for own in learnt]
    answers_any = [model.folder.is_decoder for model in (a, b)]
    decisions = ((index, decision) for index, record in enumerate(records) for decision in record.decisions)
    cases, unlike = [], set()
    for place, (index, decision) in enumerate(decisions):
        first, second = (
            found[decision.id]
            if decision.id in fixed
            else _as_learnt(decision.id, decision.question, {} if free else own, NO_ALIASES)
            for found, own, free in zip(known, learnt, answers_any, strict=True)
        )
        if not (first and second):
            unlike.add(decision.id)
        elif not seen[index]:
            cases.append(_Case(place, records[index], decision, (first, second)))
    if unlike:
        notes.append(f"Left out {', '.join(sorted(unlike))}, which one of the two lacks, or has in another form.")
    for model, own in zip((a, b), learnt, strict=True):
        if dropped := [name for name in own if aliases.question(name) not in fixed]:
            notes.append(f"{model.name} answers {', '.join(dropped)}, which the data no longer asks.")
    return cases, notes


def _as_learnt(id: str, asked: Question, learnt: dict[str, Question], aliases: Aliases) -> list[_Learnt]:
    """Empty where the model's answers would not mean what the labels do."""
    if not learnt:
        return [_Learnt(asked, asked.names)]
    found = [own for name, own in learnt.items() if aliases.question(name) == id and own.type == asked.type]
    if not (found and asked.type == "score"):
        return [_Learnt(own, _todays_names(id, own, aliases)) for own in found]
    names = _todays_names(id, found[0], aliases.numbered({id: found[0]}))
    levels = [name for name in dict.fromkeys(names) if name != RETIRED_ANSWER]
    places = dict(zip(levels, asked.names, strict=False))
    return [_Learnt(found[0], [places.get(name, name) for name in names])] * (len(levels) == len(asked.names))


def _todays_names(id: str, question: Question, aliases: Aliases) -> list[str]:
    return [RETIRED_ANSWER if aliases.is_retired(id, name) else aliases.option(id, name) for name in question.names]


def _answers(workspace: Workspace, candidate: Candidate, side: int, cases: Sequence[_Case], device: str) -> list[str]:
    if candidate.answers is not None:
        return [candidate.answers[case.place] for case in cases]
    if not cases:
        return []
    scorer = kind_of(candidate.folder).open_scorer(candidate.folder, device, workspace)
    requests = [(case.record.state, own.question) for case in cases for own in case.asked[side]]
    scored = with_progress(scorer.probabilities(requests), len(requests), f"Scoring with {candidate.name}")
    chosen = ([_likeliest(own.names, next(scored)) for own in case.asked[side]] for case in cases)
    return ["true" if "true" in names else names[0] for names in chosen]


def _likeliest(names: Sequence[str], probabilities: Probabilities) -> str:
    """Merged options share their chances, as they do when it is served."""
    shares = dict.fromkeys(names, 0.0)
    for name, share in zip(names, probabilities.tolist(), strict=True):
        shares[name] += share
    return max(shares, key=shares.__getitem__)


def compare_pairs(pairs: Sequence[Pair], notes: list[str]) -> Comparison:
    asked = defaultdict(list)
    for pair in pairs:
        asked[pair.decision.id].append(pair)
    most = sorted(asked, key=lambda name: -len(asked[name]))[:MOST_QUESTIONS]
    questions = {name: _compare_question(asked[name]) for name in most}
    return Comparison(questions=questions, pooled=_difference(pairs) if len(asked) > 1 else None, notes=notes)


def _compare_question(pairs: Sequence[Pair]) -> QuestionComparison:
    labelled = Counter(pair.label for pair in pairs)
    a = Counter(pair.a for pair in pairs if pair.a == pair.label)
    b = Counter(pair.b for pair in pairs if pair.b == pair.label)
    shared = [pair for pair in pairs if pair.shared]
    common = {pair.label for pair in shared}
    classes = [
        ClassChange(name=name, labelled=count, a=a[name] / count, b=b[name] / count, shared=name in common)
        for name, count in labelled.most_common(MOST_CLASSES)
    ]
    return QuestionComparison(
        all=_difference(pairs),
        shared=_difference(shared) if 0 < len(shared) < len(pairs) else None,
        classes=sorted(classes, key=lambda change: (change.b - change.a, change.name)),
    )


def _difference(pairs: Sequence[Pair]) -> Difference:
    a, b = [pair.a == pair.label for pair in pairs], [pair.b == pair.label for pair in pairs]
    gain = paired_difference(b, a, [pair.record.group for pair in pairs])
    return Difference(decisions=len(pairs), a=sum(a) / len(a), b=sum(b) / len(b), gain=gain)
