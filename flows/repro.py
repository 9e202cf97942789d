"""Running stages through DVC, which alone decides what is stale."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TextIO

from pydantic import JsonValue
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from deciderflow.core.environment import short_spins
from deciderflow.core.errors import UserError
from deciderflow.core.processes import OutputForwarder
from deciderflow.core.workspace import Workspace
from deciderflow.flows.worker import worker_in

CHATTER = re.compile(
    r"Running stage '|> deciderflow stage |(Updating|Generating) lock file|Use `dvc push`|Verifying data sources"
    r"|To track the changes with git|To enable auto staging|\tgit add |\tdvc config core.autostage"
    r"|Data and pipelines are up to date|'.*\.dvc' didn't change|WARNING: Process .* in RWLock-file"
)
SKIPPED = re.compile(r"Stage '.*' (didn't change|is cached)")
SKIP_REASONS = {"didn't change": "Up to date.", "is cached": "Restored from the cache."}


class DvcOutput(OutputForwarder):
    """The stages' own lines, without DVC's."""

    def __init__(self, console: TextIO | None = None, log: Callable[[str], None] = lambda line: None) -> None:
        super().__init__(console, log)
        self.skipped: str | None = None  # why DVC ran nothing
        self.errors: list[str] = []

    def reworded(self, line: str) -> str:
        if skipped := SKIPPED.match(line):
            self.skipped = SKIP_REASONS[skipped[1]]
            return self.skipped
        if line.startswith("ERROR: "):
            self.errors.append(line.removeprefix("ERROR: "))
            return ""
        return "" if CHATTER.match(line) else line

    def cause(self) -> str:
        return "\n".join(filter(None, [*self.errors, super().cause()]))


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


def reproduce(workspace: Workspace, names: list[str], environment: Mapping[str, str], output: DvcOutput) -> None:
    """Run these stages and no others."""
    # Reproducing the data's .dvc files records changes to it, as a plain `dvc repro` does.
    sources = sorted((workspace.root / "data").rglob("*.dvc")) if "validate_params" in names else []
    targets = [*(str(path.relative_to(workspace.root)) for path in sources), *names]
    if (status := _dvc(workspace, ["repro", "--single-item", *targets], environment, output)) == 0:
        return
    if output.failure:
        raise output.failure
    if status < 0 or any(error.endswith(("exited with -9", "exited with 137")) for error in output.errors):
        raise UserError("It was killed, by someone or for lack of memory. Run again to resume.")
    raise UserError(output.cause())


def any_stale(workspace: Workspace, names: list[str], environment: Mapping[str, str]) -> bool:
    listing = DvcOutput()
    return _dvc(workspace, ["status", "--json", *names], environment, listing) != 0 or listing.last_line != "{}"


def _dvc(workspace: Workspace, arguments: list[str], environment: Mapping[str, str], output: DvcOutput) -> int:
    worker = worker_in(workspace.root, environment)
    worker.send(["dvc", arguments, environment])
    return worker.follow(output)
