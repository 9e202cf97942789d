"""What a workspace from an earlier release needs: its defaults kept, and its dvc.yaml brought up to date."""

import difflib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile, text_hash, write_text
from deciderflow.core.findings import Finding, recommendation, warning
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params.settings import EDITION
from deciderflow.core.workspace import Workspace, template

log = logging.getLogger(__name__)

LOCK_FILE = "defaults.lock.json"
EARLIER_PIPELINES = {
    "4cb1b60bf12f6f88870e59a1832abce589fd61ed2640040c8a1eb17fc8537577"
}  # the hash of each released dvc.yaml


class DefaultsLock(StoredFile):
    """It belongs in git. Deleting it takes the newest defaults."""

    edition: int  # 1: no default follows the amount of data


def defaults_edition(workspace: Workspace) -> int:
    if (workspace.root / LOCK_FILE).exists():
        return DefaultsLock.read(workspace.root / LOCK_FILE).edition
    last = Workspace(workspace.root).inputs("sources")
    if last.exists() and "edition" in json.loads(last.read_bytes()):  # whoever deletes the lock means it
        return EDITION
    return 1 if last.exists() or _outdated_pipeline(workspace) is not None else EDITION


def upgrade(workspace: Workspace) -> None:
    """The lock comes first, since the old dvc.yaml is how a fresh clone shows its age."""
    if not (workspace.root / LOCK_FILE).exists() and (edition := defaults_edition(workspace)) < EDITION:
        DefaultsLock(edition=edition).write(workspace.root / LOCK_FILE)
        log.info("Wrote %s, which keeps this workspace's defaults as they were. Commit it.", LOCK_FILE)
    if text_hash(_outdated_pipeline(workspace) or "") in EARLIER_PIPELINES:
        write_text(workspace.root / "dvc.yaml", template("dvc.yaml").read_text(encoding="utf-8"))
        log.info("Upgraded dvc.yaml, which an earlier release of deciderflow wrote. Commit it.")


def about_pipeline(workspace: Workspace) -> Iterator[Finding]:
    if (own := _outdated_pipeline(workspace)) is None:
        return
    if text_hash(own) in EARLIER_PIPELINES:
        yield recommendation("dvc.yaml is from an earlier release. The next run upgrades it.")
        return
    current = template("dvc.yaml").read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(own.splitlines(), current, "yours", "this release's", n=1, lineterm=""))
    yield warning(
        "dvc.yaml is from an earlier release and has your edits, so it stays as it is. "
        f"Take over the lines marked + that you lack. The first of them ends this warning.\n{changes}"
    )


def about_trainer(workspace: Workspace, code: str, kind: str) -> Iterator[Finding]:
    trained = Workspace(workspace.root).train  # also in a dry run
    with suppress(UserError):  # there is no model to go stale
        if (run := TrainingRun.of(trained)).code != code and run.model.kind == kind:
            yield warning(
                "An upgrade of deciderflow or decider-ai has changed the code that trains, so the model in out/ is "
                f"stale and a run trains again. That last took {duration(run.seconds)}. "
                "Released versions stay as they are."
            )


def _outdated_pipeline(workspace: Workspace) -> str | None:
    """The text of a dvc.yaml that lacks this release's first line."""
    path, marker = workspace.root / "dvc.yaml", template("dvc.yaml").read_text(encoding="utf-8").partition("\n")[0]
    own = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else marker
    return None if marker in own else own
