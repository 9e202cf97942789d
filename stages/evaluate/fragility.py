"""How the answers hold up when a client asks in another way, or about something unknown."""

from collections.abc import Callable, Sequence

import numpy as np

from deciderflow.core.artifacts.evidence import Fragility, OtherLayout, Reordering, UnknownCases
from deciderflow.core.data.questions import Question
from deciderflow.core.params.evidence import EvaluateParams
from deciderflow.core.progress import with_progress
from deciderflow.core.statistics.bootstrap import share
from deciderflow.models.scorer import Request, Scorer
from deciderflow.stages.evaluate.outcomes import Case, Flags, Indices, Names, Outcomes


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
