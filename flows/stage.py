"""The one place that imports a stage: for `deciderflow stage`, which DVC calls, and for a dry run."""

import importlib
import os
import pkgutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from deciderflow import stages
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.lease import stage_lease
from deciderflow.core.processes import telling_parent
from deciderflow.core.tracking.runs import settle_runs
from deciderflow.core.workspace import Workspace


def call_stage(workspace: Workspace, name: str, *arguments: object, **options: object) -> None:
    """Imported at its turn: the later stages import torch, and a decider-ai that the first may refuse."""
    importlib.import_module(f"{stages.__name__}.{name}").run(workspace, *arguments, **options)


def run_stage(workspace: Workspace, name: str) -> None:
    """As the command of a process of its own."""
    if name not in (known := [module.name for module in pkgutil.iter_modules(stages.__path__)]):
        raise UserError(f"There is no stage {name!r}. The stages are {', '.join(known)}.")
    signal.signal(signal.SIGTERM, _interrupt_once)
    with telling_parent(), disk_faults(), stage_lease(workspace):
        call_stage(workspace, name)
        if name == "register":  # the end of a run, whichever way it came in
            settle_runs(workspace)


def _interrupt_once(*_: object) -> NoReturn:
    """SIGTERM may come both for the process group and for the end of `dvc`, and a second would stop the clean-up."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def dry_run(workspace: Workspace) -> Iterator[Workspace]:
    """The workspace for stages that leave no trace: their outputs go to a scratch folder, and DVC is not asked."""
    workspace.local.mkdir(exist_ok=True)
    # Beside the workspace's own files, since /tmp is often held in memory.
    with TemporaryDirectory(f".{os.getpid()}.draft", ".dry-run.", workspace.local) as scratch:
        yield Workspace(workspace.root, dry_run=Path(scratch))
