"""A question's metrics, alone for metrics.json, or with intervals and beside the baselines."""

from collections.abc import Mapping

import numpy as np

from deciderflow.core.artifacts.evidence import Baseline, BaselineName, QuestionMetrics, Result
from deciderflow.core.prompts import MAX_OPTIONS
from deciderflow.core.statistics.bootstrap import Values, Weights, estimates, paired_difference, share
from deciderflow.stages.evaluate.metrics import class_results, macro_f1_measurer, measurer
from deciderflow.stages.evaluate.outcomes import Names, Outcomes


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
