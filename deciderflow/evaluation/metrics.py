"""A question's metrics: alone for metrics.json, or with intervals and beside the baselines."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from deciderflow.core.formats.evidence import Baseline, BaselineName, ClassResult, MetricName, QuestionMetrics, Result
from deciderflow.data.prompts import MAX_OPTIONS
from deciderflow.evaluation.outcomes import Names, Outcomes
from deciderflow.stats.bootstrap import Values, Weights, estimates, paired_difference, share
from deciderflow.stats.metrics import aurc, auroc, ece, macro_f1, mean


def measurer(outcomes: Outcomes) -> Callable[[Weights], dict[MetricName, Values]]:
    f1 = _f1_measurer(outcomes.label, outcomes.answer)

    def measure(weights: Weights) -> dict[MetricName, Values]:
        found: dict[MetricName, Values] = {
            "accuracy": mean(weights, outcomes.correct.astype(float)),
            "macro_f1": f1(weights),
            "nll": mean(weights, outcomes.nll),
            "brier": mean(weights, outcomes.brier),
            "ece": ece(weights, outcomes.confidence, outcomes.correct),
            "aurc": aurc(weights, outcomes.confidence, outcomes.correct),
        }
        if (outcomes.type == "noul").all():
            found["auroc"] = auroc(weights, outcomes.yes, outcomes.label == "true")
        if (outcomes.type == "score").all():
            found["mae"] = mean(weights, outcomes.distance)
        return found

    return measure


def _f1_measurer(labels: Names, answers: Names) -> Callable[[Weights], Values]:
    codes = np.unique(np.concatenate([labels, answers]), return_inverse=True)[1]
    return partial(macro_f1, labels=codes[: len(labels)], answers=codes[len(labels) :])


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
    return sorted(results, key=lambda result: (result.recall is None, result.recall, result.name))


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
    ours, theirs = _f1_measurer(model.label, model.answer), _f1_measurer(model.label, answers)

    def measure(weights: Weights) -> dict[str, Values]:
        own = theirs(weights)
        return {"own": own, "gain": ours(weights) - own}

    f1, correct = estimates(measure, model.group), answers == model.label
    return Baseline(
        accuracy=share(correct, model.group),
        macro_f1=f1["own"],
        accuracy_gain=paired_difference(model.correct, correct, model.group),
        macro_f1_gain=f1["gain"],
    )
