"""The release gate: a candidate that passes becomes the next version, and the champion or the challenger."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.files import file_hash, sweep_drafts, text_hash, write_text
from deciderflow.core.formats.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    TEXTLESS_REPORT_FILE,
    Evidence,
    Metrics,
)
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import (
    RELEASES,
    Index,
    Release,
    Trial,
    Version,
    last_release,
    release_file,
    without_refuted,
)
from deciderflow.core.params import Params
from deciderflow.core.text import listed
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.tracking.store import takes_text
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.registry import gate, succession
from deciderflow.registry.gate import summary, with_verdict
from deciderflow.registry.mlflow_mirror import has_champion
from deciderflow.registry.releases import next_version, publish, thresholds_hash

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    for folder in (workspace.out, workspace.local, workspace.root / RELEASES):
        sweep_drafts(folder)
    params, last = Params.read(workspace.resolved_params), last_release(workspace)
    index = Index.of(workspace).model_copy(update={"name": params.tracking.model, "log_text": params.tracking.log_text})
    model, tested = ModelFolder(workspace.model), Thresholds.read(workspace.eval / THRESHOLDS_FILE)
    candidate = Version(number=0, mlflow_run=model.run, model_hash=model.hash, thresholds_hash=thresholds_hash(tested))
    version = _released_before(index, candidate, tested)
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
            index, version = _release(workspace, index, candidate, tested, params)
        elif version and not reasons and _can_restore(workspace, index, version, candidate):
            _write(workspace, index, version, tested, params)
        if index.versions and not _is_rerun(last, candidate):
            index = _amend_champion(workspace, index, candidate, tested)
        publish(workspace, index)
    release = Release(
        accepted=not reasons,
        reasons=reasons,
        model_hash=candidate.model_hash,
        thresholds_hash=candidate.thresholds_hash,
        version=version.number if version else None,
        champion=index.champion,
        summary=summary(workspace, not reasons, version, index),
        trial=trial,
    )
    write_text(workspace.out / REPORT_FILE, _report(workspace.eval / REPORT_FILE, release))
    _tag_run(workspace, candidate, release, last, index, params)
    release.write(release_file(workspace))
    log.info("%s", "\n  ".join([release.summary, *reasons]))


def _released_before(index: Index, candidate: Version, tested: Thresholds) -> Version | None:
    """New thresholds make a new version only of weights that are in use, or they could undo a rollback."""
    same = [each for each in index.versions if each.model_hash == candidate.model_hash]
    # It was released without the rules that had been withdrawn by then.
    gone = index.binding(candidate)
    hashes = {thresholds_hash(without_refuted(tested, gone[:count])) for count in range(len(gone) + 1)}
    exact = [each for each in same if each.thresholds_hash in hashes]
    found = exact if exact or index.get("champion") in same or index.get("challenger") in same else same
    return found[-1] if found else None


def _release(
    workspace: Workspace, index: Index, candidate: Version, tested: Thresholds, params: Params
) -> tuple[Index, Version]:
    champion = index.get("champion")
    held = (
        index.in_force(champion, champion.thresholds(workspace)) if champion and not champion.fault(workspace) else None
    )
    thresholds = without_refuted(tested, index.binding(candidate))
    version = next_version(workspace, index, candidate, thresholds)
    if version.fault(workspace):
        _write(workspace, index, version, thresholds, params)
    if held and succession.weaker(held, thresholds, ModelFolder(workspace.model).questions):
        return index.adding(version, challenger=version.number), version
    return index.adding(version, champion=version.number, challenger=None), version


def _is_rerun(last: Release | None, candidate: Version) -> bool:
    """Whatever the user has promoted since then stays."""
    hashes = (candidate.model_hash, candidate.thresholds_hash)
    return last is not None and (last.model_hash, last.thresholds_hash) == hashes


def _amend_champion(workspace: Workspace, index: Index, candidate: Version, tested: Thresholds) -> Index:
    """A champion that goes on must not clear at a target that the user has tightened, or by a refuted rule."""
    champion = index.require("champion")
    if champion.fault(workspace):
        return index
    held, same = champion.thresholds(workspace), champion.model_hash == candidate.model_hash
    newer = without_refuted(tested, index.binding(candidate))
    thresholds = succession.tightened(index.in_force(champion, held), newer, same_weights=same)
    if not (
        changed := [key[0] for key, rule in held.rules.items() if rule.threshold and rule != thresholds.rules[key]]
    ):
        return index
    from deciderflow.registry.candidate import write_amended

    version = next_version(workspace, index, champion, thresholds)
    note = f"{champion.name}'s rule for {listed(dict.fromkeys(changed))} is not certified at the present target."
    write_amended(workspace, champion, version, thresholds, [note])
    log.warning("%s So the champion is now %s, the same model with only the rules that are.", note, version.name)
    return index.adding(version, champion=version.number)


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
    from deciderflow.registry.candidate import meet_champion

    comparison = meet_champion(workspace, champion, device)
    log.info("Accuracy, from the champion, %s, to this model:", champion.name)
    for line in [*(f"{name}: {each.describe()}" for name, each in comparison.differences()), *comparison.notes]:
        log.info("  %s", line)
    return Trial(key=key, comparison=comparison)


def _can_restore(workspace: Workspace, index: Index, version: Version, candidate: Version) -> bool:
    """A lost champion, whose absence was waived, is the very candidate."""
    same = version.number == index.champion and version.thresholds_hash == candidate.thresholds_hash
    return same and version.fault(workspace) is not None


def _write(workspace: Workspace, index: Index, version: Version, thresholds: Thresholds, params: Params) -> None:
    from deciderflow.registry.candidate import write_version

    index.save(workspace)  # so that a kill cannot leave a first version with no index
    (workspace.root / f"{version.path}.dvc").unlink(missing_ok=True)
    write_version(workspace, version, thresholds, params.data)


def _report(report: Path, release: Release) -> str:
    version = f"v{release.version}" if release.version else None
    return with_verdict(report, version, [release.summary, *release.reasons], accepted=release.accepted)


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
        with_text = takes_text(workspace, params.tracking.log_text)
        if (report := workspace.eval / (REPORT_FILE if with_text else TEXTLESS_REPORT_FILE)).exists():
            write_text(Path(scratch, REPORT_FILE), _report(report, release))
            for path in (Path(scratch, REPORT_FILE), workspace.eval / METRICS_FILE, workspace.eval / THRESHOLDS_FILE):
                tracker.log_artifact(path)
