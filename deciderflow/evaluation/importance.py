"""Which columns matter: how the answers change when one column is shuffled among the test rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deciderflow.core.params.sections import EvaluateParams
from deciderflow.evaluation.outcomes import Case, Outcomes
from deciderflow.models.scorer import Scorer

MOST_COLUMNS = 100


class Importance(NamedTuple):
    column: str
    kind: str  # what the model reads it as
    lost: float  # accuracy
    changed: float  # the share of answers
    decisions: int


Importances = dict[str, list[Importance]]  # by question, the most important first


def column_importance(scorer: Scorer, cases: Sequence[Case], outcomes: Outcomes, params: EvaluateParams) -> Importances:
    """Empty unless the states are rows with the same few columns."""
    rows = {id(case.record): case.record.state for case in cases if isinstance(case.record.state, dict)}
    columns = [
        name for name, count in Counter(name for row in rows.values() for name in row).items() if count == len(rows)
    ]
    if not (params.fragility_decisions and 1 < len(columns) <= MOST_COLUMNS):
        return {}
    keys = list(rows)
    drawn = [keys[place] for place in np.random.default_rng(0).permutation(len(keys))[: params.fragility_decisions]]
    donors = dict(zip(drawn, [*drawn[1:], drawn[0]], strict=True))
    order = {key: place for place, key in enumerate(drawn)}
    asked = sorted((order[key], index) for index, case in enumerate(cases) if (key := id(case.record)) in order)
    budget = params.fragility_tokens // len(columns)
    chosen = [index for _, index in asked[: scorer.affordable([cases[index].request for _, index in asked], budget)]]
    usual, names = outcomes[np.array(chosen)], np.array([cases[index].decision.id for index in chosen])
    pairs = [(id(cases[index].record), cases[index].decision.question) for index in chosen]
    kinds, found = {column.name: column.kind for column in scorer.schema.columns}, defaultdict(list)
    for column in columns:
        requests = ((rows[key] | {column: rows[donors[key]][column]}, question) for key, question in pairs)
        scored = zip(pairs, scorer.probabilities(requests), strict=True)
        answers = np.array([question.names[shares.argmax()] for (_, question), shares in scored], object)
        for name in dict.fromkeys(names.tolist()):
            own = names == name
            lost = usual.correct[own].mean() - (answers == usual.label)[own].mean()
            changed = (answers != usual.answer)[own].mean()
            found[name].append(Importance(column, kinds.get(column, "text"), lost, changed, int(own.sum())))
    return {name: sorted(own, key=lambda one: (-one.lost, -one.changed)) for name, own in found.items()}
