"""Change the versions or the champion. The index comes first, and any later call makes up what a kill left out."""

import logging
import subprocess
import sys

from deciderflow.core.files import text_hash, write_text
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import INDEX_FILE, RELEASES, Index, Version
from deciderflow.core.gitignore import restrict_git
from deciderflow.core.lease import holding_lease
from deciderflow.core.workspace import Workspace
from deciderflow.registry.mlflow_mirror import mirror_versions

log = logging.getLogger(__name__)


def thresholds_hash(thresholds: Thresholds) -> str:
    return text_hash(thresholds.to_json())


def next_version(workspace: Workspace, index: Index, weights: Version, thresholds: Thresholds) -> Version:
    number = index.next_number(workspace)
    version = weights.model_copy(update={"number": number, "thresholds_hash": thresholds_hash(thresholds)})
    # A kill, or an older index from git, can leave this very release in a folder that the index lacks.
    unlisted = set(range(1, number)) - {listed.number for listed in index.versions}
    twins = (version.model_copy(update={"number": number}) for number in unlisted)
    return next((twin for twin in twins if not twin.fault(workspace)), version)


def publish(workspace: Workspace, index: Index) -> None:
    restrict_git(workspace.root)
    if index.versions and index != Index.of(workspace):
        index.save(workspace)
    _track_versions(workspace, index.versions)
    mirror_versions(workspace, index)


def _track_versions(workspace: Workspace, versions: list[Version]) -> None:
    """Each gets a .dvc file of its own, so no later run copies, hashes or deletes it."""
    root = workspace.root
    paths = [each.path for each in versions if not (root / f"{each.path}.dvc").exists() and not each.fault(workspace)]
    if not paths or not (root / ".dvc").is_dir():
        return
    # DVC writes none outside git, and a later `git init` would then take the weights.
    write_text(root / RELEASES / ".gitignore", "/v*/\n/.*.draft\n")
    command = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", "add", "--quiet", *paths]
    done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        log.warning(
            "DVC did not take %s, so `dvc push` will leave it behind. %s", ", ".join(paths), done.stderr.strip()
        )


def promote(workspace: Workspace, version: str) -> None:
    with holding_lease(workspace):
        before = Index.of(workspace)
        chosen = asked = before.require(version)
        if before.is_refuted(asked, asked.thresholds(workspace)):
            gone = before.withdrawn(asked)[-1]
            chosen = before.require(str(gone.version))
            log.warning(
                "Audit %d withdrew a rule of %s, and only a new audit can certify it. %s is the same model without it.",
                gone.audit,
                asked.name,
                chosen.name,
            )
        chosen.folder(workspace)
        publish(workspace, before.model_copy(update={"champion": chosen.number, "challenger": None}))
    dismissed = before.challenger not in (None, chosen.number)
    log.info(
        "The champion was v%s and is %s.%s Commit %s. A running server follows, and an export does not.",
        before.champion,
        chosen.name,
        f" v{before.challenger} is no longer the challenger." * dismissed,
        INDEX_FILE,
    )
