"""Which trial is best. Two are compared on the decisions that both held out."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.stats import binom

from deciderflow.core.data.records import Record, group_numbers
from deciderflow.core.params.search import SearchParams
from deciderflow.core.statistics.bootstrap import Estimate, Values, share
from deciderflow.flows.search.trials import Trial

LEAD = 1.0  # standard errors, for a costlier model
RISK = 0.05  # that any of the trials judged on fewer rows wins by luck


class Judge:
    def __init__(self, records: Sequence[Record], search: SearchParams) -> None:
        self._search = search
        self._groups = np.repeat(group_numbers(records), [len(record.decisions) for record in records])
        self._classes = [(each.id, each.label) for record in records for each in record.decisions]

    def accuracy(self, trial: Trial) -> Estimate:
        return share(trial.outcome.right, self._groups[: len(trial.outcome.right)])

    def value(self, trial: Trial) -> float:
        """Of the metric, with a loss negated so that more is better."""
        return float(self._scores(trial, len(trial.outcome.right)).mean())

    def is_allowed(self, trial: Trial) -> bool:
        limit = self._search.max_latency_ms or math.inf
        return trial.outcome.status == "finished" and (trial.outcome.latency_ms or 0) <= limit

    def best(self, trials: Sequence[Trial]) -> Trial | None:
        """Each must beat the best so far. The best judged go first, since few rows can hide a real loss."""
        allowed = sorted(
            filter(self.is_allowed, trials),
            key=lambda each: (-len(each.outcome.right), each.candidate.cost, each.number),
        )
        fewer = sum(len(each.outcome.right) < len(allowed[0].outcome.right) for each in allowed)
        best = None
        for trial in allowed:
            if best is None or self._beats(trial, best, RISK / max(fewer, 1)):
                best = trial
        return best

    def _beats(self, trial: Trial, best: Trial, risk: float) -> bool:
        sizes = [len(each.outcome.right) for each in (trial, best)]
        gains = self._scores(trial, min(sizes)) - self._scores(best, min(sizes))
        groups = self._groups[: len(gains)]
        if sizes[0] < sizes[1]:  # a sign test, since the two may differ on too few rows for a standard error
            signs = np.sign(np.bincount(groups, gains).round(9))
            return bool(gains.sum() > 0 and binom.cdf(np.sum(signs < 0), np.count_nonzero(signs), 0.5) <= risk)
        lead = LEAD if trial.candidate.cost > best.candidate.cost else 0
        return bool(gains.sum() > lead * np.linalg.norm(np.bincount(groups, gains - gains.mean())))

    def _scores(self, trial: Trial, size: int) -> Values:
        if self._search.metric == "loss":
            return -np.array(trial.outcome.losses[:size])
        right = np.array(trial.outcome.right[:size], float)
        if self._search.metric == "accuracy":
            return right
        counts = Counter(self._classes[:size])
        return np.asarray(right * size / len(counts) / np.array([counts[each] for each in self._classes[:size]]))
