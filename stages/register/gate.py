"""The reasons to keep a candidate back."""

import math
from collections.abc import Iterator

from deciderflow.core.artifacts.evidence import BASELINE_TITLES, Evidence, Metrics
from deciderflow.core.params.operation import GateParams
from deciderflow.core.statistics.comparison import Comparison, Difference

SUSPECT_FALL = 0.2
WAIVER = "To release without the comparison, run once with `--set gate.against_champion=false`."


def missed_limits(gate: GateParams, metrics: Metrics, evidence: Evidence | None) -> Iterator[str]:
    kept = evidence.retention if evidence else None
    if kept and gate.max_forgetting is not None and round(kept.base - kept.tuned, 9) > gate.max_forgetting:
        yield (
            f"{kept.describe()} That is past gate.max_forgetting, {gate.max_forgetting:g}. "
            "Mix such records into training with `data.replay`, or lower train.lr."
        )
    for name, found in metrics.questions.items():
        if gate.min_accuracy is not None and found.accuracy < gate.min_accuracy:
            yield f"{name}: accuracy is {found.accuracy:.4g}, below gate.min_accuracy, {gate.min_accuracy:g}."
        if gate.min_recall is not None and (recall := found.min_recall or 0) < gate.min_recall:
            classes = evidence.questions[name].classes if evidence and name in evidence.questions else []
            worst = repr(classes[0].name) if classes else "a class"
            yield f"{name}: the recall of {worst} is {recall:.4g}, below gate.min_recall, {gate.min_recall:g}."
        if gate.max_ece is not None and found.ece > gate.max_ece:
            yield f"{name}: ECE is {found.ece:.4g}, above gate.max_ece, {gate.max_ece:g}."
        if gate.min_coverage is not None and found.coverage < gate.min_coverage:
            yield f"{name}: certified coverage is {found.coverage:.4g}, below gate.min_coverage, {gate.min_coverage:g}."


def baseline_losses(evidence: Evidence) -> Iterator[str]:
    """The frozen encoder is left out: a user may need a decoder all the same."""
    for name, result in evidence.questions.items():
        for rival, found in result.baselines.items():
            accuracies = {"a": found.accuracy.value, "b": result.calibrated["accuracy"].value}
            difference = Difference(decisions=result.n, gain=found.accuracy_gain, **accuracies)
            if rival != "encoder" and difference.is_loss(len(evidence.questions)):
                yield (
                    f"{name}: less accurate than a baseline, {BASELINE_TITLES[rival]}: from {difference.describe()}. "
                    "`--set gate.against_baselines=false` releases it all the same."
                )


def losses(comparison: Comparison, champion: str) -> Iterator[str]:
    if not comparison.questions:
        yield f"No test row can compare it with the champion, {champion}. {' '.join(comparison.notes)} {WAIVER}"
    for name, difference in comparison.losses():
        yield f"{name}: less accurate than the champion, {champion}: from {difference.describe()}."


def doubts(comparison: Comparison, champion: str, at_release: Metrics) -> Iterator[str]:
    """Wrong test labels make a sound champion look as poor as the candidate, so no loss would show."""
    for name, question in comparison.questions.items():
        then, now = at_release.questions.get(name), question.shared or question.all
        if then and then.accuracy - now.a > max(SUSPECT_FALL, 1.96 * math.sqrt(0.25 / then.n + 0.25 / now.decisions)):
            yield (
                f"Warning: {name}: {champion} was {then.accuracy:.1%} accurate at its release, and is {now.a:.1%} now. "
                "Unless the traffic has changed, check the test labels. `gate.min_accuracy` guards against bad ones."
            )
