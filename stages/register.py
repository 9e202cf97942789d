"""The release gate: a candidate that passes becomes the next version, and the champion or the challenger."""

import logging
from contextlib import closing, suppress

from deciderflow.core.errors import UserError
from deciderflow.core.files import sweep_drafts, write_text
from deciderflow.core.formats.evidence import REPORT_FILE
from deciderflow.core.formats.versions import Release, last_release, release_file
from deciderflow.core.params import Params
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import Record
from deciderflow.feedback.checked import checked_records
from deciderflow.monitoring.status import is_reviewed
from deciderflow.registry import gate
from deciderflow.registry.candidate import Candidate, admit, tighten_champion
from deciderflow.registry.mlflow_mirror import mirror_verdict
from deciderflow.registry.outcome import release_report, summary
from deciderflow.registry.releases import Releases

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    for folder in (workspace.out, workspace.local):
        sweep_drafts(folder)
    params, last = Params.read(workspace.resolved_params), last_release(workspace)
    releases = Releases(workspace, params)
    # A queued DVC experiment runs in a copy under .dvc/tmp, and what it released would be deleted with that.
    may_release = ".dvc" not in workspace.root.resolve().parts
    reviewed = may_release and _settle_review(workspace, releases)
    candidate = Candidate.of(workspace, releases.index)
    weights, version = candidate.weights, candidate.released

    is_new = version is None
    checked = _checked(workspace, params) if is_new and releases.index.champion else []
    reasons, comparison = gate.objections(workspace, params, releases.index, weights, is_new=is_new, checked=checked)
    if may_release:
        if not reasons:
            version = admit(releases, candidate, params.data, is_reviewed=reviewed)
            if reviewed and is_new and version.number == releases.index.challenger:
                _replace_unproven(workspace, releases)
        if not (last and last.is_about(weights)):  # a rerun leaves whatever the user has promoted since
            tighten_champion(releases, candidate, is_reviewed=reviewed)
        releases.publish()

    release = Release(
        accepted=not reasons,
        reasons=reasons,
        model_hash=weights.model_hash,
        thresholds_hash=weights.thresholds_hash,
        version=version.number if version else None,
        champion=releases.index.champion,
        summary=summary(workspace, not reasons, version, releases.index, candidate.set_aside, is_reviewed=reviewed),
        trial=comparison,
    )
    page = release_report(workspace.eval / REPORT_FILE, release)
    if params.data.model_labelled:
        from deciderflow.feedback.teacher_report import with_teacher  # others should not wait for pyarrow

        page = with_teacher(workspace, params.data, page)
    write_text(workspace.out / REPORT_FILE, page)
    mirror_verdict(workspace, releases.index, weights.mlflow_run, release)
    release.write(release_file(workspace))
    log.info("%s", "\n  ".join([release.summary, *reasons]))


def _settle_review(workspace: Workspace, releases: Releases) -> bool:
    """Whether live checks judge the versions. A challenger that has earned its place during the run gets it now."""
    try:
        if not is_reviewed(workspace):
            return False
        from deciderflow.monitoring.live import Review
        from deciderflow.monitoring.takeover import take_over

        with closing((review := Review(workspace)).store):
            take_over(review, releases)
    except UserError as error:
        log.warning("%s A new model waits as the challenger all the same.", error)
    return True


def _checked(workspace: Workspace, params: Params) -> list[Record]:
    try:
        return checked_records(workspace, params.data)
    except UserError as error:
        log.warning("%s The checks are left out of the comparison with the champion.", error)
        return []


def _replace_unproven(workspace: Workspace, releases: Releases) -> None:
    from deciderflow.monitoring.first_versions import replace_unproven

    with suppress(UserError):  # the store is away, which has been told, and the challenger then waits
        replace_unproven(workspace, releases)
