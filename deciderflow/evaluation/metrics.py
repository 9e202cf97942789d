"""A question's metrics: alone for metrics.json, or with intervals and beside the baselines."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse

from deciderflow.core.formats.evidence import Baseline, BaselineName, ClassResult, MetricName, QuestionMetrics, Result
from deciderflow.data.prompts import MAX_OPTIONS
from deciderflow.evaluation.outcomes import Flags, Indices, Names, Outcomes
from deciderflow.stats.bootstrap import Values, Weights, estimates, paired_difference, share

BINS = 15  # as in decider.metrics


def measurer(outcomes: Outcomes) -> Callable[[Weights], dict[MetricName, Values]]:
    macro_f1 = macro_f1_measurer(outcomes.label, outcomes.answer)
    gaps, bins = outcomes.confidence - outcomes.correct, confidence_bins(outcomes.confidence)

    def measure(weights: Weights) -> dict[MetricName, Values]:
        found: dict[MetricName, Values] = {
            "accuracy": _mean(weights, outcomes.correct.astype(float)),
            "macro_f1": macro_f1(weights),
            "nll": _mean(weights, outcomes.nll),
            "brier": _mean(weights, outcomes.brier),
            "ece": np.abs(_totals(weights, bins, gaps, BINS)).sum(axis=1) / weights.sum(axis=1),
            "aurc": _aurc(weights, outcomes),
        }
        if (outcomes.type == "noul").all():
            found["auroc"] = _auroc(weights, outcomes.yes, outcomes.label == "true")
        if (outcomes.type == "score").all():
            found["mae"] = _mean(weights, outcomes.distance)
        return found

    return measure


def macro_f1_measurer(labels: Names, answers: Names) -> Callable[[Weights], Values]:
    """Over the classes that are a label or an answer, as in scikit-learn."""
    names, codes = np.unique(np.concatenate([labels, answers]), return_inverse=True)
    label, answer = np.split(codes, 2)
    ones, hits = np.ones(len(label)), label == answer

    def measure(weights: Weights) -> Values:
        seen = _totals(weights, label, ones, len(names)) + _totals(weights, answer, ones, len(names))
        return np.asarray(np.nanmean(_ratio(2 * _totals(weights, label, hits, len(names)), seen), axis=1))

    return measure


def confidence_bins(confidence: Values) -> Indices:
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], confidence)


def class_results(outcomes: Outcomes) -> list[ClassResult]:
    """Worst recall first. The label of an unknown case is no class."""
    labelled, answered = Counter(outcomes.label[outcomes.known]), Counter(outcomes.answer)
    hits = Counter(outcomes.label[outcomes.correct])
    results = [
        ClassResult(
            name=name,
            labelled=labelled[name],
            answered=answered[name],
            precision=hits[name] / answered[name] if answered[name] else None,
            recall=hits[name] / labelled[name] if labelled[name] else None,
        )
        for name in labelled | answered
    ]
    return sorted(results, key=lambda each: (each.recall is None, each.recall, each.name))


def _totals(weights: Weights, codes: Indices, values: Values | Flags, width: int) -> Values:
    """For each resample, the sum of the values that have each code."""
    spread = sparse.csr_array((values.astype(float), codes, np.arange(len(codes) + 1)), shape=(len(codes), width))
    return np.asarray(weights @ spread)


def _ratio(above: Values, below: Values) -> Values:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _mean(weights: Weights, values: Values) -> Values:
    return _ratio(np.asarray(weights @ np.nan_to_num(values), float), weights @ np.isfinite(values).astype(float))


def _aurc(weights: Weights, outcomes: Outcomes) -> Values:
    """The mean error of the k most confident decisions, over k. A decision's copies add up to a harmonic series."""
    order = np.argsort(-outcomes.confidence)
    copies, wrong = weights[:, order], ~outcomes.correct[order]
    taken, errors = copies.cumsum(axis=1), (copies * wrong).cumsum(axis=1)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, taken.max() + 1)))
    risks = wrong * copies + (errors - wrong * taken) * (harmonic[taken] - harmonic[taken - copies])
    return np.asarray(risks.sum(axis=1) / taken[:, -1])


def _auroc(weights: Weights, scores: Values, positive: Flags) -> Values:
    distinct, ranks = np.unique(scores, return_inverse=True)
    yes, no = (_totals(weights, ranks, side, len(distinct)) for side in (positive, ~positive))
    return _ratio((yes * (no.cumsum(axis=1) - no / 2)).sum(axis=1), yes.sum(axis=1) * no.sum(axis=1))


def question_metrics(outcomes: Outcomes, coverage: float) -> QuestionMetrics:
    found = {name: value[0] for name, value in measurer(outcomes)(np.ones((1, len(outcomes)), dtype=int)).items()}
    any_known = outcomes.known.any()
    return QuestionMetrics(
        n=len(outcomes),
        accuracy=found["accuracy"],
        macro_f1=found["macro_f1"],
        nll=found["nll"] if any_known else None,
        brier=found["brier"] if any_known else None,
        ece=found["ece"],
        min_recall=class_results(outcomes)[0].recall,
        coverage=coverage,
    )


def result_of(calibrated: Outcomes, uncalibrated: Outcomes, baselines: Mapping[BaselineName, Names]) -> Result:
    """A baseline that lacks an answer to any of the decisions is left out."""
    types = set(calibrated.type)
    # A temperature changes no answer.
    accuracy = share(calibrated.correct, calibrated.group)
    return Result(
        type=types.pop() if len(types) == 1 else "mixed",
        n=len(calibrated),
        groups=len(set(calibrated.group)),
        unknown=int((~calibrated.known).sum()),
        calibrated=estimates(measurer(calibrated), calibrated.group) | {"accuracy": accuracy},
        uncalibrated=estimates(measurer(uncalibrated), calibrated.group) | {"accuracy": accuracy},
        baselines={name: _baseline(calibrated, answers) for name, answers in baselines.items() if None not in answers},
        classes=class_results(calibrated)[:MAX_OPTIONS],
    )


def _baseline(model: Outcomes, answers: Names) -> Baseline:
    ours, theirs = macro_f1_measurer(model.label, model.answer), macro_f1_measurer(model.label, answers)

    def measure(weights: Weights) -> dict[str, Values]:
        own = theirs(weights)
        return {"own": own, "gain": ours(weights) - own}

    macro_f1, correct = estimates(measure, model.group), answers == model.label
    return Baseline(
        accuracy=share(correct, model.group),
        macro_f1=macro_f1["own"],
        accuracy_gain=paired_difference(model.correct, correct, model.group),
        macro_f1_gain=macro_f1["gain"],
    )
