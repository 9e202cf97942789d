"""The release gate: the reasons to keep a candidate back."""

import logging
from collections.abc import Iterator, Sequence

from deciderflow.core.files import file_hash, text_hash
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.evidence import (
    BASELINE_TITLES,
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    Comparison,
    Difference,
    Evidence,
    Metrics,
)
from deciderflow.core.formats.versions import ChampionComparison, Index, Version, last_release
from deciderflow.core.params import Params
from deciderflow.core.params.sections import GateParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import FEW_LABELS, Record
from deciderflow.registry.mlflow_mirror import has_champion

log = logging.getLogger(__name__)

WAIVER = "To release without the comparison, run once with `--set gate.against_champion=false`."


def objections(
    workspace: Workspace,
    params: Params,
    index: Index,
    candidate: Version,
    *,
    is_new: bool,
    checked: Sequence[Record] = (),
) -> tuple[list[str], ChampionComparison | None]:
    """With the comparison that they rest on, if one was made. A candidate `is_new` if it has no version yet.

    `checked` are blind labels that stand in for a test set.
    """
    metrics, evidence = Metrics.read(workspace.eval / METRICS_FILE), Evidence.read(workspace.eval / EVIDENCE_FILE)
    reasons, compared = list(missed_limits(params.gate, metrics, evidence)), None
    rows = DataSummary.read(workspace.data / "summary.json").rows
    # A start with few labels must not be held back for the lack of them.
    has_pool = bool(params.data.unlabelled or params.data.model_labelled)
    if params.gate.against_baselines and not (has_pool and rows["train"] < FEW_LABELS):
        reasons += _baseline_losses(evidence)
    if params.gate.against_champion:
        champion = index.require("champion") if index.versions else None
        if absence := _absence(workspace, index, champion):
            reasons.append(f"{absence} {WAIVER}")
        elif champion and is_new and champion.model_hash != candidate.model_hash:
            compared = _meet_champion(workspace, champion, candidate, params, checked)
            if compared.comparison.questions or rows["test"] >= (FEW_LABELS if has_pool else 1):
                reasons += _losses(compared.comparison, champion.name)
    return reasons, compared


def missed_limits(gate: GateParams, metrics: Metrics, evidence: Evidence | None) -> Iterator[str]:
    kept = evidence.retention if evidence else None
    if kept and gate.max_forgetting is not None and round(kept.base - kept.tuned, 9) > gate.max_forgetting:
        yield (
            f"{kept.describe()} That is past gate.max_forgetting, {gate.max_forgetting:g}. "
            "Mix such records into training with `data.replay`, or lower train.lr."
        )
    if not metrics.questions and any((gate.min_accuracy, gate.min_recall, gate.max_ece, gate.min_coverage)):
        yield "The limits under `gate` are measured on a test set, and there is none. Set `data.test`, or remove them."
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


def _baseline_losses(evidence: Evidence) -> Iterator[str]:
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


def _absence(workspace: Workspace, index: Index, champion: Version | None) -> str | None:
    if champion:
        fault = champion.fault(workspace)
        return fault and f"The champion cannot be read: {fault}"
    if has_champion(workspace, index.name):
        return (
            f"MLflow's registry has a champion of {index.name!r}, and releases/ has none. Restore releases/ from git, "
            "or, if that is another workspace's model, set `tracking.model` to a name of your own."
        )
    return None


def _meet_champion(
    workspace: Workspace, champion: Version, candidate: Version, params: Params, checked: Sequence[Record]
) -> ChampionComparison:
    labels = "".join(record.group + decision.label for record in checked for decision in record.decisions)
    key = text_hash(champion.key + candidate.model_hash + file_hash(workspace.eval / PREDICTIONS_FILE) + labels)
    if (last := last_release(workspace)) and last.trial and last.trial.key == key:
        return last.trial
    from deciderflow.evaluation.comparison import compare_with_champion  # a rerun should not wait for its imports

    folder = champion.folder(workspace)
    found = compare_with_champion(
        workspace, champion.name, folder, params.hardware.device, params.data.aliases, checked
    )
    if found.questions:
        log.info("Accuracy, from the champion, %s, to this model:", champion.name)
    else:
        log.info("No label that is new to both can compare this model with the champion, %s.", champion.name)
    for line in [*(f"{name}: {difference.describe()}" for name, difference in found.differences()), *found.notes]:
        log.info("  %s", line)
    return ChampionComparison(key=key, comparison=found)


def _losses(comparison: Comparison, champion: str) -> Iterator[str]:
    if not comparison.questions:
        yield f"No test row can compare it with the champion, {champion}. {' '.join(comparison.notes)} {WAIVER}"
    for name, difference in comparison.losses():
        yield f"{name}: less accurate than the champion, {champion}: from {difference.describe()}."
