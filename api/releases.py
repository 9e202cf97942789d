"""Copy a version out, and choose which one is the champion."""

import ctypes
import logging
import shutil
import tempfile
from pathlib import Path

from deciderflow.core.artifacts.versions import INDEX_FILE, MANIFEST_FILE, RELEASES, Index
from deciderflow.core.errors import UserError
from deciderflow.core.tracking.registry import mirror_versions
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import holding_lease
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of

log = logging.getLogger(__name__)

AT_FDCWD, RENAME_EXCHANGE = -100, 2


def export(workspace: Workspace, folder: Path, version: str | None = None) -> None:
    chosen = Index.of(workspace).require(version or "champion")
    source, target = chosen.folder(workspace), folder.resolve()
    if any(target.is_relative_to(each.resolve()) for each in (workspace.out, workspace.root / RELEASES)):
        raise UserError(f"{folder} belongs to the pipeline. Export to a folder outside out and {RELEASES}.")
    try:
        _check_replaceable(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            # Copies, not links: an edit to an export must not reach the version or DVC's cache.
            draft = shutil.copytree(source, Path(scratch) / "new", copy_function=shutil.copyfile)
            _put_in_place(draft, target)
    except OSError as error:
        raise UserError(f"{folder} cannot be written ({error.strerror or error}), and stays as it was.") from None
    serving = kind_of(ModelFolder(target)).serving_calls(ModelFolder(target), str(folder))
    log.info("Wrote %s to %s. To ask it:\n\n%s\n", chosen.name, folder, serving.python)
    log.info("Over HTTP: %s", serving.server or "`mlflow models serve` on the registered model.")


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder, or an earlier export.")
    ours = {".DS_Store"}
    if ModelFolder(folder).lineage and (manifest := ModelFolder(folder).manifest):
        ours |= {MANIFEST_FILE, *manifest.sizes}
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    if other := next((name for name in files if name not in ours), None):
        raise UserError(f"{folder} holds {other}, which an export would delete. Name a new folder, or move that away.")


def _put_in_place(draft: Path, target: Path) -> None:
    """Linux swaps two folders in one step. Elsewhere the name is absent between two renames."""
    if not target.exists():
        draft.rename(target)
        return
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap is None or swap(AT_FDCWD, bytes(draft), AT_FDCWD, bytes(target), RENAME_EXCHANGE):
        old = target.rename(draft.with_name("old"))
        try:
            draft.rename(target)
        except BaseException:
            old.rename(target)
            raise


def promote(workspace: Workspace, version: str) -> None:
    with holding_lease(workspace):
        before = Index.of(workspace)
        chosen = before.require(version)
        chosen.folder(workspace)
        index = before.model_copy(update={"champion": chosen.number})
        index.save(workspace)
        mirror_versions(workspace, index)
    log.info("The champion was v%s and is %s. Commit %s, and export again.", before.champion, chosen.name, INDEX_FILE)
