"""The report's charts."""

from collections.abc import Sequence

import numpy as np

from deciderflow.core.formats.thresholds import QuestionThresholds
from deciderflow.core.formats.training import StepRecord, ValidationRecord
from deciderflow.core.html import Axis, Chart, Colour, Line, Mark, percent
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.stats.metrics import confidence_bins

MOST_POINTS = 300
SHARES = Axis.up_to(1, percent)


def learning_charts(steps: Sequence[StepRecord], validations: Sequence[ValidationRecord], best: int) -> list[Chart]:
    parts = np.array_split(np.arange(len(steps)), min(len(steps), MOST_POINTS))
    x = Axis.up_to(steps[-1].step, lambda step: "" if step % 1 else f"{step:,.0f}")

    def averaged(field: str) -> list[float]:
        return [float(np.mean([getattr(steps[index], field) for index in part])) for part in parts]

    def chart(title: str, field: str) -> Chart:
        lines = [Line("training", list(zip(averaged("step"), averaged(field), strict=True)), "grey")]
        if checked := [(check.step, getattr(check, field)) for check in validations if field != "lr"]:
            lines.append(Line("validation", checked, dots=[3] * len(checked)))
        y = SHARES if field == "accuracy" else Axis.up_to(max(y for line in lines for _, y in line.points))
        last = f"{title} went from {lines[-1].points[0][1]:.3g} to {lines[-1].points[-1][1]:.3g}."
        return Chart(f"{title}, by step", last, x, y, lines, [Mark(best, "kept", "green")])

    return [chart("Loss", "loss"), chart("Accuracy", "accuracy"), chart("Learning rate", "lr")]


def confidence_charts(calibrated: Outcomes, uncalibrated: Outcomes, rules: QuestionThresholds | None) -> list[Chart]:
    reliability = Chart(
        "Is it as often right as it is sure?",
        f"On average it is {calibrated.confidence.mean():.1%} sure, and {calibrated.correct.mean():.1%} right.",
        SHARES,
        SHARES,
        [
            Line("ideal", [(0, 0), (1, 1)], "grey", dashed=True),
            _reliability(uncalibrated, "before calibration", "amber"),
            _reliability(calibrated, "after", "blue"),
        ],
        note="Across: how sure it is. Up: the share right. A larger dot has more answers.",
    )
    return [_risk(calibrated, rules), reliability]


def _reliability(outcomes: Outcomes, name: str, colour: Colour) -> Line:
    _, bins, sizes = np.unique(confidence_bins(outcomes.confidence), return_inverse=True, return_counts=True)
    stated, right = np.bincount(bins, outcomes.confidence) / sizes, np.bincount(bins, outcomes.correct) / sizes
    radii = 1.5 + 8 * np.sqrt(sizes / len(outcomes))
    return Line(name, np.column_stack([stated, right]).tolist(), colour, dots=radii.tolist())


def _risk(outcomes: Outcomes, rules: QuestionThresholds | None) -> Chart:
    errors = np.cumsum(~outcomes.correct[np.argsort(-outcomes.confidence)])
    taken = np.unique(np.linspace(1, len(outcomes), MOST_POINTS).astype(int))
    wrong, target = errors[taken - 1] / taken, rules.target_error if rules else 0
    lines = [Line("test set", np.column_stack([taken / len(outcomes), wrong]).tolist())]
    lines += [Line("target", [(0, target), (1, target)], "amber", dashed=True)] if rules else []
    return Chart(
        "How often is it wrong, as it decides more?",
        f"Of its surer half of the answers {wrong[len(wrong) // 2]:.1%} are wrong, and of all {wrong[-1]:.1%}.",
        SHARES,
        Axis.up_to(max(wrong.max(), target), percent),
        lines,
        [Mark(rules.coverage, "certified", "green")] if rules and rules.coverage else [],
        "Across: the share decided, surest first. Up: the share of those that are wrong.",
    )
