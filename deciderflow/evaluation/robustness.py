"""How the answers hold up when a client asks in another way, and what tuning cost on the base's own questions."""

from collections.abc import Callable, Sequence

import numpy as np

from deciderflow.core.console import with_progress
from deciderflow.core.formats.evidence import Fragility, OtherLayout, Reordering, Retention, UnknownCases
from deciderflow.core.params.release import EvaluateParams
from deciderflow.core.questions import Question
from deciderflow.evaluation.outcomes import Case, Flags, Indices, Names, Outcomes
from deciderflow.models.scorer import Request, Scorer
from deciderflow.stats.bootstrap import paired_difference, share


def measure_fragility(
    scorer: Scorer, cases: Sequence[Case], outcomes: Outcomes, cleared: Flags, params: EvaluateParams
) -> Fragility:
    def ask(
        scorer: Scorer, pool: Indices, change: Callable[[Question], Question], doing: str
    ) -> tuple[Outcomes, Names]:
        drawn = np.random.default_rng(0).permutation(pool)[: params.fragility_decisions]
        requests = [(cases[index].record.state, change(cases[index].decision.question)) for index in drawn]
        requests = requests[: scorer.affordable(requests, params.fragility_tokens)]
        return outcomes[drawn[: len(requests)]], answers_of(scorer, requests, doing)

    reordering = other_layout = unknown = None
    # A score's levels and a noul's two options have only one order.
    choices = np.flatnonzero(outcomes.type == "choice")
    if params.fragility_decisions and len(choices):
        usual, answers = ask(scorer, choices, reordered, "Asking with the options reordered")
        reordering = Reordering(decisions=len(usual), changed=share(answers != usual.answer, usual.group))
    if params.fragility_decisions and (other := scorer.in_other_layout()):
        usual, answers = ask(other, np.arange(len(cases)), lambda question: question, "Asking in the other layout")
        accuracy = share(answers == usual.label, usual.group)
        other_layout = OtherLayout(decisions=len(usual), accuracy=accuracy, own_accuracy=usual.correct.mean())
    if (strange := ~outcomes.known).any():
        unknown = UnknownCases(decisions=int(strange.sum()), cleared=share(cleared[strange], outcomes.group[strange]))
    return Fragility(reordering=reordering, other_layout=other_layout, unknown=unknown)


def answers_of(scorer: Scorer, requests: Sequence[Request], doing: str) -> Names:
    scored = with_progress(scorer.probabilities(requests), len(requests), doing)
    names = [question.names[each.argmax()] for each, (_, question) in zip(scored, requests, strict=True)]
    return np.array(names, dtype=object)


def reordered(question: Question) -> Question:
    """Rotated by half, so that every option has a new letter and the rows of one question still share a prefix."""
    criteria, half = question.criteria or [], len(question.names) // 2
    options = list(criteria.items()) if isinstance(criteria, dict) else [(name, None) for name in question.names]
    return Question.model_validate({**question.request(), "criteria": dict(options[half:] + options[:half])})


def right_answers(scorer: Scorer, cases: Sequence[Case], whose: str) -> Flags:
    if not cases:
        return np.zeros(0, bool)
    requests = [(case.record.state, case.decision.question) for case in cases]
    answers = answers_of(scorer, requests, f"Scoring data.retention with {whose}")
    return np.array([answer == case.decision.label for answer, case in zip(answers, cases, strict=True)], bool)


def retention_of(cases: Sequence[Case], base: Flags, tuned: Flags) -> Retention | None:
    if not cases:
        return None
    gain = paired_difference(tuned, base, np.array([case.group for case in cases]))
    return Retention(decisions=len(cases), base=base.mean(), tuned=tuned.mean(), gain=gain)
