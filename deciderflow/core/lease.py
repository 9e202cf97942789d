"""One run at a time in a workspace. The lease names its owner's process, so a dead owner needs no clean-up."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.processes import identity, is_alive, living
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def lease_file(workspace: Workspace) -> Path:
    return workspace.local / "lease"


def _claim(workspace: Workspace, claimant: psutil.Process) -> psutil.Process:
    """Return the owner: this process or one above it if that holds the lease, else `claimant` if nobody does."""
    path, this = lease_file(workspace), psutil.Process()
    with FileLock(workspace.local / "locks" / "lease"):
        owner = living(path.read_text()) if path.exists() else None
        if owner is None:
            write_text(path, identity(claimant))
            return claimant
    if owner not in (this, *this.parents()):
        raise UserError(f"Another run (process {owner.pid}) is using this workspace. Wait for it to end, or stop it.")
    return owner


@contextmanager
def holding_lease(workspace: Workspace) -> Iterator[None]:
    """For a whole run. It may be nested."""
    path, this = lease_file(workspace), psutil.Process()
    nested = path.exists() and path.read_text() == identity(this)
    owner = _claim(workspace, this)
    try:
        if not nested:
            with _only_stage(workspace):
                pass
        yield
    finally:
        if owner == this and not nested:
            path.unlink(missing_ok=True)


@contextmanager
def _only_stage(workspace: Workspace) -> Iterator[None]:
    """The stage of a run that was killed takes a moment to save and stop."""
    lock = FileLock(workspace.local / "locks" / "stage")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for the last run's stage to stop.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _is_dvc(process: psutil.Process) -> bool:
    try:
        return any(Path(word).name == "dvc" for word in process.cmdline()[:4])
    except psutil.Error:
        return False


@contextmanager
def stage_lease(workspace: Workspace) -> Iterator[None]:
    """Join the run that this stage belongs to. Killing `dvc` leaves a stage running, so it then gets SIGTERM."""
    this, ended = psutil.Process(), threading.Event()
    dvc = next(filter(_is_dvc, this.parents()), this)
    _claim(workspace, dvc)

    def watch() -> None:
        while not ended.wait(0.5):
            if not is_alive(dvc):
                return this.terminate()
        return None

    threading.Thread(target=watch, daemon=True).start()
    try:
        with _only_stage(workspace):
            yield
    finally:
        ended.set()


def is_busy(workspace: Workspace) -> bool:
    """Whether the lease is held by a run that this process is no part of."""
    with suppress(FileNotFoundError):
        this = psutil.Process()
        return living(lease_file(workspace).read_text()) not in (None, this, *this.parents())
    return False
