"""The release gate: the reasons to keep a candidate back, and its verdict in words."""

import html
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.formats.estimates import Comparison, Difference
from deciderflow.core.formats.evidence import BASELINE_TITLES, VERDICT_PLACE, Evidence, Metrics
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index, Version
from deciderflow.core.params.release import GateParams
from deciderflow.core.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.registry.succession import rank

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


def summary(workspace: Workspace, accepted: bool, version: Version | None, index: Index) -> str:
    stays = "There is no champion yet." if index.champion is None else f"The champion stays v{index.champion}."
    if not accepted:
        return f"This model fails the gate. {stays}"
    if version is None:
        return f"This experiment passes the gate. {stays} To release it, `dvc exp apply` it and run again."
    if version.number == index.champion:
        off = "" if version.fault(workspace) else about_withdrawn(version.thresholds(workspace))
        return f"This model is the champion, {version.name}, in {version.path}. {off}".rstrip()
    if version.number == index.challenger:
        return (
            f"This model is the challenger, {version.name}, in {version.path}. "
            f"The champion, v{index.champion}, has stronger evidence, and goes on until this one is certified too."
        )
    for role in ("challenger", "champion"):
        if (holder := index.get(role)) and _is_audited_twin(workspace, holder, version):
            return f"This model is {version.name}. The {role}, {holder.name}, is the same model after an audit."
    # Its audits may have made later versions of it, which are the ones to go back to.
    twins = (later for later in reversed(index.versions) if _is_audited_twin(workspace, later, version))
    best = next(twins, version)
    return f"This model is {version.name} already. {stays} `deciderflow promote {best.name}` changes that."


def about_withdrawn(thresholds: Thresholds) -> str:
    """For a version that the test set alone has judged."""
    names = dict.fromkeys(name for (name, _), rule in thresholds.rules.items() if rule.audit and not rank(rule))
    return f"An audit withdrew the rule of {listed(names)}, so only a new audit can certify it." * bool(names)


def _is_audited_twin(workspace: Workspace, later: Version, version: Version) -> bool:
    if later.model_hash != version.model_hash or version.fault(workspace) or not _is_audited(workspace, later):
        return False
    limits = ([rule.max_error for rule in one.thresholds(workspace).rules.values()] for one in (later, version))
    return next(limits) == next(limits)


def _is_audited(workspace: Workspace, version: Version) -> bool:
    return not version.fault(workspace) and any(rule.audit for rule in version.thresholds(workspace).rules.values())


def with_verdict(report: Path, version: str | None, sentences: Sequence[str], *, accepted: bool) -> str:
    """A page stays as it is while the facts move on, so it says which day it speaks of."""
    text = html.escape(" ".join(sentences).replace("`", ""))
    verdict = "Rejected" if not accepted else "Released" if version else "Passed"
    banner = (
        f'<p class="{"released" if accepted else "loss"}"><b>{verdict}.</b> This report describes '
        f"{version if version and accepted else 'a model with no version'} on {datetime.now(UTC):%Y-%m-%d}. "
        f"{'The verdict on that day: ' * bool(text.strip())}{text} "
        "For what holds now, run <code>deciderflow status</code>.</p>"
    )
    return VERDICT_PLACE.sub(lambda _: banner, report.read_text(encoding="utf-8"), count=1)
