"""Running stages through DVC, which alone decides what is stale."""

import io
import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from deciderflow.core.environment import short_spins
from deciderflow.core.errors import UserError
from deciderflow.core.processes import FAILURE_FILE, Failure, OutputForwarder
from deciderflow.core.workspace import Workspace
from deciderflow.flows.dvc_session import dvc_session


def read_stages(workspace: Workspace, until: str | None = None) -> dict[str, bool]:
    """The stages of dvc.yaml, in its order, and whether each always runs."""
    path = workspace.root / "dvc.yaml"
    try:
        stages = YAML(typ="safe").load(path)["stages"]
    except FileNotFoundError:
        raise UserError(f"{path} is missing. `deciderflow init DIR` makes a whole workspace.") from None
    except (YAMLError, KeyError, TypeError) as error:
        raise UserError(f"{path} lists no stages ({error}). Restore it from git.") from None
    names = list(stages)
    if until is not None:
        if until not in names:
            raise UserError(f"until: there is no stage {until!r}. The stages are {', '.join(names)}.")
        names = names[: names.index(until) + 1]
    return {name: bool(stages[name].get("always_changed")) for name in names}


def data_sources(workspace: Workspace) -> list[str]:
    """Reproducing these records changed data files, as a plain `dvc repro` does."""
    return sorted(str(path.relative_to(workspace.root)) for path in (workspace.root / "data").rglob("*.dvc"))


def any_stale(workspace: Workspace, names: list[str], environment: Mapping[str, str]) -> bool:
    listing = OutputForwarder(io.StringIO())
    with dvc_session(workspace, environment) as dvc:
        return (
            bool(dvc.call(["--wait-for-lock", "status", "--json", *names], environment, listing))
            or listing.last_line != "{}"
        )


def stage_environment(overrides: Mapping[str, JsonValue]) -> dict[str, str]:
    environment = {
        **os.environ,
        **short_spins(),
        # dvc.yaml calls `deciderflow`, and the user may not have activated its environment.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "DECIDERFLOW_OVERRIDES": json.dumps(overrides, default=str),  # YAML in --set may hold a date
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8",
    }
    if sys.stdout.isatty():  # stages write to a pipe, and rich then draws there as on this terminal
        environment |= {"TTY_COMPATIBLE": "1", "COLUMNS": str(shutil.get_terminal_size().columns)}
    return environment


def reproduce(
    workspace: Workspace, names: list[str], environment: Mapping[str, str], forwarder: OutputForwarder
) -> None:
    """Run these stages and no others."""
    failure_file = workspace.local / "failure.json"
    failure_file.unlink(missing_ok=True)
    sources = data_sources(workspace) if "validate_params" in names else []
    with dvc_session(workspace, environment) as dvc:
        arguments = ["--wait-for-lock", "repro", "--single-item", *sources, *names]
        status = dvc.call(arguments, {**environment, FAILURE_FILE: str(failure_file)}, forwarder)
    if status == 0:
        return
    if failure_file.exists():
        raise Failure.read(failure_file).error()
    if status < 0 or any(error.endswith(("exited with -9", "exited with 137")) for error in forwarder.errors):
        raise UserError("It was killed, by someone or for lack of memory. Run again to resume.")
    raise UserError(forwarder.cause())
