"""The release gate: a candidate that passes becomes the next version, and the champion."""

import json
import logging
from contextlib import suppress

from deciderflow.core.errors import UserError
from deciderflow.core.evidence import EVIDENCE_FILE, METRICS_FILE, PREDICTIONS_FILE, Evidence, Metrics
from deciderflow.core.files import file_hash, text_hash
from deciderflow.core.params import Params
from deciderflow.core.release import Release, Trial, release_file
from deciderflow.core.versions import Index, Version, model_hash
from deciderflow.core.workspace import Workspace
from deciderflow.stages.register import gate
from deciderflow.stages.register.shipping import track_versions

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    params, index = Params.read(workspace.resolved_params), Index.of(workspace)
    candidate = _as_next_version(workspace, index)
    earlier = _released_before(index, candidate)
    metrics, evidence = Metrics.read(workspace.eval / METRICS_FILE), Evidence.read(workspace.eval / EVIDENCE_FILE)
    reasons, trial = list(gate.missed_limits(params.gate, metrics, evidence)), None
    if params.gate.against_champion and index.versions:
        champion = index.require("champion")
        if fault := champion.fault(workspace):
            reasons.append(f"The champion cannot be read: {fault} {gate.WAIVER}")
        elif not earlier and champion.model_hash != candidate.model_hash:
            trial = _trial(workspace, champion, candidate, params)
            reasons += gate.losses(trial.comparison, champion.name)

    version = earlier or (None if reasons else candidate)
    if version is candidate:
        index = _release(workspace, index, candidate, params)
    track_versions(workspace, index.versions)
    release = Release(
        accepted=not reasons,
        reasons=reasons,
        version=version.number if version else None,
        champion=index.champion,
        summary=_summary(None if reasons else version, index),
        trial=trial,
    )
    release.write(release_file(workspace))
    log.info("%s", "\n  ".join([release.summary, *reasons]))


def _as_next_version(workspace: Workspace, index: Index) -> Version:
    # Here and below, the modules that know these files are too slow to import for a run with nothing to do.
    return Version(
        number=max((each.number for each in index.versions), default=0) + 1,
        mlflow_run=json.loads((workspace.model / "lineage.json").read_bytes())["mlflow_run"],
        model_hash=model_hash(workspace.model),
        thresholds_hash=file_hash(workspace.eval / "thresholds.json"),
    )


def _released_before(index: Index, candidate: Version) -> Version | None:
    """New thresholds make a new version only of the champion's weights, or they could undo a rollback."""
    same = [each for each in index.versions if each.model_hash == candidate.model_hash]
    exact = [each for each in same if each.thresholds_hash == candidate.thresholds_hash]
    if exact or index.get("champion") in same:
        return exact[-1] if exact else None
    return same[-1] if same else None


def _trial(workspace: Workspace, champion: Version, candidate: Version, params: Params) -> Trial:
    key = text_hash(champion.key + candidate.model_hash + file_hash(workspace.eval / PREDICTIONS_FILE))
    with suppress(UserError):  # there may be no last verdict
        if (last := Release.read(release_file(workspace)).trial) and last.key == key:
            return last
    from deciderflow.stages.register.candidate import meet_champion

    comparison = meet_champion(workspace, champion, params.hardware.device)
    log.info("Accuracy, from the champion, %s, to this model:", champion.name)
    for line in [*(f"{name}: {each.describe()}" for name, each in comparison.differences()), *comparison.notes]:
        log.info("  %s", line)
    return Trial(key=key, comparison=comparison)


def _release(workspace: Workspace, index: Index, version: Version, params: Params) -> Index:
    from deciderflow.stages.register.candidate import write_version

    index.save(workspace)  # so that a kill cannot leave a first version with no index
    (workspace.root / f"{version.path}.dvc").unlink(missing_ok=True)
    write_version(workspace, version, params)
    index = Index(champion=version.number, versions=[*index.versions, version])
    index.save(workspace)
    return index


def _summary(accepted: Version | None, index: Index) -> str:
    stays = "There is no champion yet." if index.champion is None else f"The champion stays v{index.champion}."
    if accepted is None:
        return f"This model is not released. {stays}"
    if accepted.number == index.champion:
        return f"This model is the champion, {accepted.name}, in {accepted.path}. `deciderflow export DIR` copies it."
    return f"This model is {accepted.name} already. {stays} `deciderflow promote {accepted.name}` changes that."
