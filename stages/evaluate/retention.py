"""What tuning cost on the questions that the base could answer already."""

from collections.abc import Sequence

import numpy as np

from deciderflow.core.artifacts.evidence import Retention
from deciderflow.core.statistics.bootstrap import paired_difference
from deciderflow.models.scorer import Scorer
from deciderflow.stages.evaluate.fragility import answers_of
from deciderflow.stages.evaluate.outcomes import Case, Flags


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
