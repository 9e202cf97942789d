"""Which trial is best. Two are compared on the decisions that both held out."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from deciderflow.core.formats.evidence import Estimate
from deciderflow.core.params.search import SearchParams
from deciderflow.data.records import Record, group_numbers
from deciderflow.stats.bootstrap import Values, share
from deciderflow.tuning.trials import FOLDS, Outcome, TrialRecord

LEAD = 1.0  # standard errors, for a costlier model
RISK = 0.05  # that any of the trials judged on fewer rows wins by luck
Places = NDArray[np.intp]  # among the decisions of all the records


class Judge:
    def __init__(self, records: Sequence[Record], folds: Places, search: SearchParams) -> None:
        """The last of the records are the training set's, and `folds` has the fold of each."""
        self._search, sizes = search, [len(record.decisions) for record in records]
        self._groups = np.repeat(group_numbers(records), sizes)
        self._classes = [(decision.id, decision.label) for record in records for decision in record.decisions]
        in_fold = np.repeat(np.append(np.full(len(records) - len(folds), -1), folds), sizes)
        self._folded = np.concatenate([np.flatnonzero(in_fold == fold) for fold in range(FOLDS)])

    def accuracy(self, trial: TrialRecord) -> Estimate:
        return share(trial.outcome.right, self._groups[: len(trial.outcome.right)])

    def value(self, trial: TrialRecord) -> float:
        """Of the metric, with a loss negated so that more is better."""
        return float(self._scores([trial.outcome], np.arange(len(trial.outcome.right))).mean())

    def cross_validated(self, trial: TrialRecord) -> float | None:
        """The same over the folds, once it has them all."""
        return float(self._scores(folds, self._folded).mean()) if (folds := _folds(trial)) else None

    def is_ahead(self, trial: TrialRecord, best: TrialRecord) -> bool:
        """In the figures that the user is shown."""
        own, other = self.cross_validated(trial), self.cross_validated(best)
        return self.value(trial) > self.value(best) if own is None or other is None else own > other

    def is_allowed(self, trial: TrialRecord) -> bool:
        limit = self._search.max_latency_ms or math.inf
        return trial.outcome.status == "finished" and (trial.outcome.latency_ms or 0) <= limit

    def best(self, trials: Sequence[TrialRecord]) -> TrialRecord | None:
        """Each must beat the best so far. The best judged go first, since few rows can hide a real loss."""
        allowed = sorted(
            filter(self.is_allowed, trials),
            key=lambda trial: (-self._judged(trial), trial.candidate.cost, trial.number),
        )
        fewer = sum(self._judged(trial) < self._judged(allowed[0]) for trial in allowed)
        best = None
        for trial in allowed:
            if best is None or self._beats(trial, best, RISK / max(fewer, 1)):
                best = trial
        return best

    def challengers(self, trials: Sequence[TrialRecord], best: TrialRecord) -> list[TrialRecord]:
        """Those that lead it on too few rows, of which the folds have more. The most promising come first."""
        found = [
            trial
            for trial in filter(self.is_allowed, trials)
            if len(trial.outcome.right) < min(self._judged(best), len(self._folded))
            and self._gains(trial, best)[0].sum() > 0
        ]
        return sorted(found, key=lambda trial: (-len(trial.folds), -self.value(trial), sum(trial.outcome.losses)))

    def _judged(self, trial: TrialRecord) -> int:
        return max(len(trial.outcome.right), len(self._folded) * bool(_folds(trial)))

    def _beats(self, trial: TrialRecord, best: TrialRecord, risk: float) -> bool:
        gains, groups = self._gains(trial, best)
        # A sign test, since the two may differ on too few rows for a standard error.
        if self._judged(trial) < self._judged(best) and not (_folds(trial) and _folds(best)):
            signs = np.sign(np.bincount(groups, gains).round(9))
            return bool(gains.sum() > 0 and binom.cdf(np.sum(signs < 0), np.count_nonzero(signs), 0.5) <= risk)
        lead = LEAD if trial.candidate.cost > best.candidate.cost else 0
        return bool(gains.sum() > lead * np.linalg.norm(np.bincount(groups, gains - gains.mean())))

    def _gains(self, trial: TrialRecord, best: TrialRecord) -> tuple[Values, Places]:
        """On each decision that both held out, with its group."""
        own, other, places = _folds(trial), _folds(best), self._folded
        if (shared := min(len(side.outcome.right) for side in (trial, best))) > len(places) or not (own and other):
            own, other, places = [trial.outcome], [best.outcome], np.arange(shared)
        return self._scores(own, places) - self._scores(other, places), self._groups[places]

    def _scores(self, outcomes: Sequence[Outcome], places: Places) -> Values:
        if self._search.metric == "loss":
            return -np.concatenate([outcome.losses for outcome in outcomes])[: len(places)]
        right = np.concatenate([outcome.right for outcome in outcomes], dtype=float)[: len(places)]
        if self._search.metric == "accuracy":
            return right
        counts = Counter(classes := [self._classes[place] for place in places])
        return np.asarray(right * len(places) / len(counts) / np.array([counts[label] for label in classes]))


def _folds(trial: TrialRecord) -> list[Outcome]:
    """All of them, in order, or none."""
    found = [outcome for _, outcome in sorted(trial.folds.items()) if outcome.status == "finished"]
    return found if len(found) == FOLDS else []
