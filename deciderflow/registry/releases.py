"""The one writer of releases/: the versions, the champion, the challenger and the withdrawals.

A change writes its versions' folders, then the index, and then tells DVC and MLflow. Each of those steps is skipped
once it is done, so the same command finishes what a kill left.
"""

import logging
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from deciderflow.core.dvc import track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, link_or_copy, sweep_drafts, write_text
from deciderflow.core.formats.evidence import EVIDENCE_FILE, METRICS_FILE, REPORT_FILE, TEXTLESS_REPORT_FILE, Evidence
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import (
    INDEX_FILE,
    MANIFEST_FILE,
    NOTICES,
    RELEASES,
    Index,
    Manifest,
    Notice,
    Version,
    Withdrawal,
)
from deciderflow.core.lease import holding_lease
from deciderflow.core.params import Params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.workspace import Workspace, restrict_git
from deciderflow.data.prompts import CONFIG_FILE
from deciderflow.models.folder import CARD_FILE, SEEN_FILE, ModelFolder
from deciderflow.registry.mlflow_mirror import mirror_versions
from deciderflow.registry.outcome import about_withdrawn, with_verdict

log = logging.getLogger(__name__)

TEST_REPORT_FILE = "test_report.html"


class Releases:
    """The index, as a command that holds the lease changes it. No change takes effect before it is saved."""

    def __init__(self, workspace: Workspace, params: Params | None = None) -> None:
        """A run gives its `params`, so that later commands register in MLflow as it does."""
        sweep_drafts(workspace.root / RELEASES)
        self.workspace, self.index = workspace, Index.of(workspace)
        self._amended: list[tuple[Version, Version, Thresholds, Sequence[str]]] = []
        if params:
            self._change(name=params.tracking.model, log_text=params.tracking.log_text, aliases=params.data.aliases)

    def ship(self, candidate: Version, thresholds: Thresholds, data: DataParams) -> Version:
        """The model in out/ becomes a version, with no role yet."""
        version = self._next_version(candidate, thresholds)
        self.restore(version, thresholds, data)
        self._change(versions=[*self.index.versions, version])
        return version

    def restore(self, version: Version, thresholds: Thresholds, data: DataParams) -> None:
        """Write the folder of a version that is the model in out/, unless it is whole."""
        if version.fault(self.workspace):
            self.save_index()  # so that a kill cannot leave a first version with no index
            (self.workspace.root / f"{version.path}.dvc").unlink(missing_ok=True)
            _write_candidate(self.workspace, version, thresholds, data)

    def amend(self, source: Version, thresholds: Thresholds, notes: Sequence[str]) -> Version:
        """The champion or the challenger passes its role to its weights with new thresholds. `notes` go on the card."""
        version = self._next_version(source, thresholds)
        role = "champion" if source.number == self.index.champion else "challenger"
        self._change(versions=[*self.index.versions, version], **{role: version.number})
        self._amended.append((source, version, thresholds, notes))
        return version

    def set_champion(self, version: Version) -> None:
        """It ends the wait of any challenger."""
        self._change(champion=version.number, challenger=None)

    def set_challenger(self, version: Version) -> None:
        self._change(challenger=version.number)

    def withdraw(self, withdrawals: Iterable[Withdrawal]) -> None:
        self._change(withdrawals=[*self.index.withdrawals, *withdrawals])

    def reinstate(self, withdrawals: Collection[Withdrawal]) -> None:
        self._change(withdrawals=[gone for gone in self.index.withdrawals if gone not in withdrawals])

    def publish(self, report: str | None = None) -> None:
        """`report` is the page of the audit that the amended versions rest on."""
        for source, version, thresholds, notes in self._amended:
            if version.fault(self.workspace):
                _write_amended(self.workspace, source, version, thresholds, notes, report)
        restrict_git(self.workspace.root)
        path = self.workspace.root / INDEX_FILE
        if self.index.versions and not (
            path.exists()
            and self.index.model_dump(exclude={"format"}) == Index.read(path).model_dump(exclude={"format"})
        ):
            self.save_index()
        _track_versions(self.workspace, self.index.versions)
        mirror_versions(self.workspace, self.index)

    def save_index(self) -> None:
        """A change of roles holds from here on. `publish` does this too, and tells DVC and MLflow."""
        self.index.write(self.workspace.root / INDEX_FILE)

    def _change(self, **fields: object) -> None:
        self.index = self.index.model_copy(update=fields)

    def _next_version(self, weights: Version, thresholds: Thresholds) -> Version:
        """Past every folder too: git may have brought back an older index, and a release is never written again."""
        listed = {version.number for version in self.index.versions}
        names = (path.name.removesuffix(".dvc")[1:] for path in (self.workspace.root / RELEASES).glob("v[0-9]*"))
        last = max([0, *listed, *(int(name) for name in names if name.isdigit())])
        version = weights.model_copy(update={"number": last + 1, "thresholds_hash": thresholds.hash})
        # A kill, or that older index, can leave this very release in a folder that the index lacks.
        twins = (version.model_copy(update={"number": number}) for number in set(range(1, last + 1)) - listed)
        return next((twin for twin in twins if not twin.fault(self.workspace)), version)


def withdraw_by_checks(workspace: Workspace, name: str, question: str, audit: int) -> None:
    """End the fixed rule of a version whose live checks have failed. It needs no lease, and holds at once.

    If that is the champion, the traffic has changed, and the challenger's test set says no more of it.
    """
    index = Index.of(workspace)
    of_champion, withdrawals = index.get(name) == index.get("champion"), []
    for version in filter(None, [index.get(name), index.get("challenger") if of_champion else None]):
        if not version.fault(workspace):
            held = version.thresholds(workspace)
            for key in (key for key in held.rules if key[0] == question):
                gone = Withdrawal.of(key, audit, None, version, held, of_champion=of_champion)
                withdrawals.append(gone.model_copy(update={"by_checks": True}))
    Notice(withdrawals=withdrawals).write(workspace.local / NOTICES / f"{time.time_ns()}.json")


def promote(workspace: Workspace, version: str) -> None:
    with holding_lease(workspace):
        releases = Releases(workspace)
        before = releases.index
        chosen = asked = before.require(version)
        gone = before.withdrawn(asked)[-1] if before.is_refuted(asked, asked.thresholds(workspace)) else None
        if gone and gone.by_checks:
            log.warning("The live checks withdrew a rule of %s, and it stays withdrawn.", asked.name)
        elif gone:
            chosen = before.require(str(gone.version))
            log.warning(
                "Audit %d withdrew a rule of %s, and only a new audit can certify it. %s is the same model without it.",
                gone.audit,
                asked.name,
                chosen.name,
            )
        chosen.folder(workspace)  # refuses one that is altered
        releases.set_champion(chosen)
        releases.publish()
    dismissed = before.challenger not in (None, chosen.number)
    log.info(
        "The champion was v%s and is %s.%s A running server follows, and an export does not. "
        "If you share this workspace through git, commit %s.",
        before.champion,
        chosen.name,
        f" v{before.challenger} is no longer the challenger." * dismissed,
        INDEX_FILE,
    )
    twins = (other for other in before.versions if other.model_hash == chosen.model_hash and not other.fault(workspace))
    coverage = {twin: _coverage(workspace, before, twin) for twin in twins if twin.number >= chosen.number}
    if (best := max(coverage, key=coverage.__getitem__)) != chosen:
        log.warning(
            "%s automates %.0f%% of decisions. %s is the same model with a later certificate, for %.0f%%:\n"
            "  deciderflow promote %s",
            *(chosen.name, 100 * coverage[chosen], best.name, 100 * coverage[best], best.name),
        )


def _coverage(workspace: Workspace, index: Index, version: Version) -> float:
    """Of its rules in force, as a mean over the questions."""
    questions = index.in_force(version, version.thresholds(workspace)).questions
    return sum(question.coverage for question in questions.values()) / max(len(questions), 1)


def _write_candidate(workspace: Workspace, version: Version, thresholds: Thresholds, data: DataParams) -> None:
    # Here, since a run that releases nothing should not wait for these imports.
    from deciderflow.models.card import render_card
    from deciderflow.models.seen_rows import candidate_rows

    with _version_folder(workspace, version, workspace.model, thresholds, data) as folder:
        shutil.copyfile(workspace.eval / METRICS_FILE, folder / METRICS_FILE)
        evidence = Evidence.read(workspace.eval / EVIDENCE_FILE)
        # The calls name the folder as ".", which stays true wherever it is exported.
        write_text(folder / CARD_FILE, render_card(ModelFolder(folder), ".", data.state, evidence, thresholds))
        if (report := workspace.eval / TEXTLESS_REPORT_FILE).exists():
            page = with_verdict(report, version.number, [about_withdrawn(thresholds)], accepted=True)
            write_text(folder / REPORT_FILE, page)
        np.save(folder / SEEN_FILE, candidate_rows(workspace, workspace.root))


def _write_amended(
    workspace: Workspace,
    source: Version,
    version: Version,
    thresholds: Thresholds,
    notes: Sequence[str],
    report: str | None,
) -> None:
    from deciderflow.models.card import render_card

    original = source.folder(workspace)
    manifest = Manifest.read(original / MANIFEST_FILE)
    with _version_folder(workspace, version, original, thresholds, manifest) as folder:
        (folder / MANIFEST_FILE).unlink()
        if (folder / REPORT_FILE).exists() and not (folder / TEST_REPORT_FILE).exists():
            (folder / REPORT_FILE).rename(folder / TEST_REPORT_FILE)
        if report:
            write_text(folder / REPORT_FILE, report)
        notes = [f"It has the weights of {source.name}. metrics.json has their results on the test set.", *notes]
        card = render_card(ModelFolder(folder), ".", manifest.state, thresholds=thresholds, notes=notes)
        write_text(folder / CARD_FILE, card)


@contextmanager
def _version_folder(
    workspace: Workspace, version: Version, model: Path, thresholds: Thresholds, reads: DataParams | Manifest
) -> Iterator[Path]:
    """A draft with links to the files of `model`. Its manifest comes last, and lists what the block has added."""
    with building(workspace.root / version.path) as folder:
        shutil.copytree(model, folder, copy_function=link_or_copy, dirs_exist_ok=True)
        thresholds.write(folder / THRESHOLDS_FILE)
        draft = ModelFolder(folder)
        draft.write_json(CONFIG_FILE, {**(draft.config or {}), "version": version.name})
        yield folder
        Manifest.of(folder, version, reads.state, reads.columns).write(folder / MANIFEST_FILE)


def _track_versions(workspace: Workspace, versions: Iterable[Version]) -> None:
    """Each gets a .dvc file of its own, so no later run copies, hashes or deletes it."""
    untracked = (version for version in versions if not (workspace.root / f"{version.path}.dvc").exists())
    folders = [workspace.root / version.path for version in untracked if not version.fault(workspace)]
    try:
        track_data(workspace.root, folders)
    except UserError as error:
        log.warning("%s\nThe release holds, but `dvc push` will leave it behind.", error)
