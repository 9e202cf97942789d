"""A run in a child process, which leaves the caller's signals, environment and event loop alone."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import psutil

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.lease import stopping_with
from deciderflow.core.params.given import Overrides, overrides_from_environment
from deciderflow.core.processes import FAILURE_FILE, ChildGroup, Failure, OutputForwarder, telling_parent
from deciderflow.core.workspace import Workspace
from deciderflow.flows.repro import stage_environment
from deciderflow.registry.outcome import RejectionError


def run_in_child(workspace: Workspace, overrides: Overrides, call: list[Any], console: TextIO) -> None:
    """`call` is `run` or `search`, and its arguments. A rejection by the gate is no error here."""
    with TemporaryDirectory() as scratch:
        failure, forwarder = Path(scratch, "failure.json"), OutputForwarder(console)
        environment = stage_environment(overrides) | {FAILURE_FILE: str(failure)}
        command = [sys.executable, "-P", "-m", __name__, json.dumps(call)]
        child = ChildGroup(command, workspace.root, environment)
        try:
            child.follow(forwarder)
        finally:
            child.stop(forwarder)
        if child.process.returncode:
            raise (
                Failure.read(failure).error()
                if failure.exists()
                else UserError(f"The run stopped. {forwarder.cause()}")
            )


def main(command: str, *arguments: Any) -> None:
    from deciderflow.flows.run import run_workspace
    from deciderflow.flows.search_command import search_workspace

    calls: dict[str, Any] = {"run": run_workspace, "search": search_workspace}

    switch_off_telemetry()
    print_bare_messages()
    with suppress(KeyboardInterrupt), telling_parent(), disk_faults(), stopping_with(psutil.Process().parents()[:1]):
        with suppress(RejectionError):
            calls[command](Workspace(Path.cwd()), dict(overrides_from_environment()), *arguments)
        return
    sys.exit(130)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
