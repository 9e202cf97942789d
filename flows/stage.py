"""`deciderflow stage`: one stage in this process, as DVC calls it."""

import importlib
import os
import pkgutil
import signal
from pathlib import Path

from deciderflow import stages
from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.tracking.runs import settle_runs
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import stage_lease

FAILURE_FILE = "DECIDERFLOW_FAILURE_FILE"


class Failure(StoredFile):
    """How a stage's message reaches the flow, since DVC turns every exit code into 255."""

    message: str
    transient: bool


def stage_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(stages.__path__)]


def run_stage(workspace: Workspace, name: str) -> None:
    if name not in (known := stage_names()):
        raise UserError(f"There is no stage {name!r}. The stages are {', '.join(known)}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with stage_lease(workspace):
            importlib.import_module(f"{stages.__name__}.{name}.stage").run(workspace)
            if name == "register":  # the end of a run, whichever way it came in
                settle_runs(workspace)
    except UserError as error:
        if FAILURE_FILE not in os.environ:
            raise
        Failure(message=str(error), transient=isinstance(error, TransientError)).write(Path(os.environ[FAILURE_FILE]))
        raise SystemExit(error.exit_code) from None
