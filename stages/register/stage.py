"""The release gate: a candidate that passes becomes the next version, and the champion."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.artifacts.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    TEXTLESS_REPORT_FILE,
    Evidence,
    Metrics,
)
from deciderflow.core.artifacts.release import Release, Trial, last_release, release_file
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE
from deciderflow.core.artifacts.versions import RELEASES, Index, Version
from deciderflow.core.files import file_hash, sweep_drafts, text_hash, write_text
from deciderflow.core.params import Params
from deciderflow.core.tracking.registry import has_champion, mirror_versions
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.stages.register import gate
from deciderflow.stages.register.shipping import track_versions
from deciderflow.stages.register.verdict import with_verdict

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    for folder in (workspace.out, workspace.local, workspace.root / RELEASES):
        sweep_drafts(folder)
    params, last = Params.read(workspace.resolved_params), last_release(workspace)
    index = Index.of(workspace).model_copy(update={"name": params.tracking.model})
    candidate = _as_next_version(workspace, index)
    version = _released_before(index, candidate)
    metrics, evidence = Metrics.read(workspace.eval / METRICS_FILE), Evidence.read(workspace.eval / EVIDENCE_FILE)
    reasons, trial = list(gate.missed_limits(params.gate, metrics, evidence)), None
    if params.gate.against_baselines:
        reasons += gate.baseline_losses(evidence)
    if params.gate.against_champion:
        champion = index.require("champion") if index.versions else None
        if absence := _absence(workspace, index, champion):
            reasons.append(f"{absence} {gate.WAIVER}")
        elif champion and not version and champion.model_hash != candidate.model_hash:
            trial = _trial(workspace, champion, candidate, params.hardware.device, last)
            reasons += gate.losses(trial.comparison, champion.name)

    # A queued DVC experiment runs in a copy under .dvc/tmp, and what it released would be deleted with that.
    if ".dvc" not in workspace.root.resolve().parts:
        if not version and not reasons:
            if candidate.fault(workspace):
                _write(workspace, index, candidate, params)
            if (replaced := index.get("champion")) and _is_audited(workspace, replaced):
                log.warning("What the audits showed of %s does not carry over. Audit this version too.", replaced.name)
            index = Index(name=index.name, champion=candidate.number, versions=[*index.versions, candidate])
            version = candidate
        elif version and not reasons and _can_restore(workspace, index, version, candidate):
            _write(workspace, index, version, params)
        if index.versions and index != Index.of(workspace):
            index.save(workspace)
        track_versions(workspace, index.versions)
        mirror_versions(workspace, index)
    release = Release(
        accepted=not reasons,
        reasons=reasons,
        model_hash=candidate.model_hash,
        version=version.number if version else None,
        champion=index.champion,
        summary=_summary(workspace, not reasons, version, index),
        trial=trial,
    )
    shown = with_verdict(workspace.eval / REPORT_FILE, [release.summary, *reasons], accepted=release.accepted)
    write_text(workspace.out / REPORT_FILE, shown)
    _tag_run(workspace, candidate, release, last, index, params)
    release.write(release_file(workspace))
    log.info("%s", "\n  ".join([release.summary, *reasons]))


def _as_next_version(workspace: Workspace, index: Index) -> Version:
    model = ModelFolder(workspace.model)
    candidate = Version(
        number=index.next_number(workspace),
        mlflow_run=model.run,
        model_hash=model.hash,
        thresholds_hash=file_hash(workspace.eval / THRESHOLDS_FILE),
    )
    # A kill, or an older index from git, can leave this very release in a folder that the index lacks.
    unlisted = set(range(1, candidate.number)) - {each.number for each in index.versions}
    twins = (candidate.model_copy(update={"number": number}) for number in unlisted)
    return next((each for each in twins if not each.fault(workspace)), candidate)


def _released_before(index: Index, candidate: Version) -> Version | None:
    """New thresholds make a new version only of the champion's weights, or they could undo a rollback."""
    same = [each for each in index.versions if each.model_hash == candidate.model_hash]
    exact = [each for each in same if each.thresholds_hash == candidate.thresholds_hash]
    found = exact if exact or index.get("champion") in same else same
    return found[-1] if found else None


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


def _trial(workspace: Workspace, champion: Version, candidate: Version, device: str, last: Release | None) -> Trial:
    key = text_hash(champion.key + candidate.model_hash + file_hash(workspace.eval / PREDICTIONS_FILE))
    if last and last.trial and last.trial.key == key:
        return last.trial
    from deciderflow.stages.register.candidate import meet_champion

    comparison = meet_champion(workspace, champion, device)
    log.info("Accuracy, from the champion, %s, to this model:", champion.name)
    for line in [*(f"{name}: {each.describe()}" for name, each in comparison.differences()), *comparison.notes]:
        log.info("  %s", line)
    return Trial(key=key, comparison=comparison)


def _can_restore(workspace: Workspace, index: Index, version: Version, candidate: Version) -> bool:
    """A lost champion, whose absence was waived, is the very candidate."""
    same = version.number == index.champion and version.thresholds_hash == candidate.thresholds_hash
    return same and version.fault(workspace) is not None


def _write(workspace: Workspace, index: Index, version: Version, params: Params) -> None:
    from deciderflow.stages.register.candidate import write_version

    index.save(workspace)  # so that a kill cannot leave a first version with no index
    (workspace.root / f"{version.path}.dvc").unlink(missing_ok=True)
    write_version(workspace, version, params.data)


def _summary(workspace: Workspace, accepted: bool, version: Version | None, index: Index) -> str:
    stays = "There is no champion yet." if index.champion is None else f"The champion stays v{index.champion}."
    if not accepted:
        return f"This model fails the gate. {stays}"
    if version is None:
        return f"This experiment passes the gate. {stays} To release it, `dvc exp apply` it and run again."
    if version.number == index.champion:
        return f"This model is the champion, {version.name}, in {version.path}."
    if (champion := index.require("champion")).model_hash == version.model_hash and _is_audited(workspace, champion):
        return f"This model is {version.name}. The champion, {champion.name}, is the same model after an audit."
    return f"This model is {version.name} already. {stays} `deciderflow promote {version.name}` changes that."


def _is_audited(workspace: Workspace, version: Version) -> bool:
    thresholds = ModelFolder(workspace.root / version.path).thresholds
    return thresholds is not None and any(rule.audit for each in thresholds.questions.values() for rule in each.rules)


def _tag_run(
    workspace: Workspace, candidate: Version, release: Release, last: Release | None, index: Index, params: Params
) -> None:
    verdict = {"model_hash", "reasons", "version"}
    if last is not None and last.model_dump(include=verdict) == release.model_dump(include=verdict):
        return
    gate_tag = "passed" if release.accepted else "failed"
    with tracked_run(workspace, candidate.mlflow_run) as tracker, TemporaryDirectory() as scratch:
        if not release.accepted and any(each.mlflow_run == candidate.mlflow_run for each in index.versions):
            tracker.set_tags({"latest.gate": gate_tag})  # a release keeps its own verdict and report
            return
        version = f"v{release.version}" if release.version else "none"
        tracker.set_tags({"gate": gate_tag, "latest.gate": gate_tag, "version": version})
        if (report := workspace.eval / (REPORT_FILE if params.tracking.log_text else TEXTLESS_REPORT_FILE)).exists():
            shown = with_verdict(report, [release.summary, *release.reasons], accepted=release.accepted)
            write_text(Path(scratch, REPORT_FILE), shown)
            for path in (Path(scratch, REPORT_FILE), workspace.eval / METRICS_FILE, workspace.eval / THRESHOLDS_FILE):
                tracker.log_artifact(path)
