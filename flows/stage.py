"""`deciderflow stage`: one stage in this process, as DVC calls it."""

import importlib
import pkgutil
import signal

import psutil

from deciderflow import stages
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.lease import stage_lease
from deciderflow.core.processes import telling_parent
from deciderflow.core.tracking.runs import settle_runs
from deciderflow.core.workspace import Workspace


def stage_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(stages.__path__)]


def run_stage(workspace: Workspace, name: str, dvc: psutil.Process | None = None) -> None:
    """`dvc` is the process that waits for it, by default the nearest one of that name."""
    if name not in (known := stage_names()):
        raise UserError(f"There is no stage {name!r}. The stages are {', '.join(known)}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with telling_parent(), disk_faults(), stage_lease(workspace, dvc):
        importlib.import_module(f"{stages.__name__}.{name}").run(workspace)
        if name == "register":  # the end of a run, whichever way it came in
            settle_runs(workspace)
