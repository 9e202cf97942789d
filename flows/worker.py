"""A process that runs DVC's commands or a search's trials, one after another, so that libraries are imported once.

On Linux it forks each stage that DVC starts. A request that fails ends it, and the next one starts another.
"""

import gc
import json
import os
import re
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from deciderflow.core.console import print_bare_messages
from deciderflow.core.dvc_internals import intercept_commands, run_command
from deciderflow.core.environment import keep_heap, may_have_gpu
from deciderflow.core.processes import PIPED, PipedChild, tell_status
from deciderflow.core.workspace import Workspace
from deciderflow.flows.stage import call_stage, run_stage

STAGE_COMMAND = re.compile(r"deciderflow stage (\w+)")
SLOW_STAGES = ("check_gpu", "train", "calibrate", "evaluate")
QUICK = [f"deciderflow.stages.{name}" for name in ("validate_params", "register")]
SLOW = [
    *(f"deciderflow.stages.{name}" for name in SLOW_STAGES),
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.modeling_layers",
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
]
FORKS = sys.platform == "linux"

_workers: dict[tuple[Path, int], PipedChild] = {}


def worker_in(folder: Path, environment: Mapping[str, str], slot: int = 0) -> PipedChild:
    """The one that runs there, or a new one with this environment. `main` lists the requests that it takes."""
    if (worker := _workers.get((folder, slot))) is None or worker.process.poll() is not None:
        worker = _workers[folder, slot] = PipedChild([__name__], environment, folder)
    return worker


def stop_workers() -> None:
    """They are idle, or run trials, which need not save."""
    while _workers:
        worker = _workers.popitem()[1]
        worker.kill()
        worker.process.wait()


def main() -> None:
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if FORKS:
        intercept_commands(_fork_stage)
    for request in requests:
        match json.loads(request):
            case ["preload"]:  # while the parent does something else, so it has no answer
                _import_slow()
            case ["dvc", arguments, environment]:
                _set_environment(environment)
                tell_status(run_command(["--wait-for-lock", *arguments]))
            case ["trial", root]:
                from deciderflow.tuning.worker import run_trial

                run_trial(Workspace(Path(root)), partial(call_stage, name="calibrate"))
                tell_status(0)


def _import_slow() -> None:
    # A library may start the GPU's driver as it is imported, and no fork can use the GPU after that.
    if FORKS and not may_have_gpu():
        _import(SLOW)


def _import(modules: list[str]) -> None:
    gc.disable()  # it would scan the libraries' objects again and again, and a fork would copy their pages
    with suppress(Exception):  # the stage that needs a broken one tells what is wrong
        for name in modules:
            import_module(name)
    gc.freeze()
    gc.enable()


def _set_environment(environment: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update({**environment, PIPED: "1"})


def _fork_stage(command: str, folder: str, environment: Mapping[str, str]) -> int | None:
    """The exit status, or None for a command that is not one of deciderflow's stages."""
    if not (named := STAGE_COMMAND.fullmatch(command)):
        return None
    _import(QUICK)
    if named[1] in SLOW_STAGES:
        _import_slow()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        os.chdir(folder)
        _set_environment(environment)
        print_bare_messages()
        keep_heap()
        run_stage(Workspace(Path.cwd()), named[1])
        status = 0
    except SystemExit as ending:
        status = int(ending.code or 0)
    except KeyboardInterrupt:
        status = 130
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # never back into DVC


if __name__ == "__main__":
    main()
