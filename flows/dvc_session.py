"""One process for all of a run's DVC commands, which spares each stage the start of DVC and of the libraries."""

import io
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from deciderflow.core.processes import ChildGroup, OutputForwarder
from deciderflow.core.workspace import Workspace


class DvcSession:
    def __init__(self, workspace: Workspace, environment: Mapping[str, str]) -> None:
        # -P: a file of the user's in the workspace must not stand in for a module.
        self._start = partial(
            ChildGroup, [sys.executable, "-P", "-m", "deciderflow.flows.dvc_worker"], workspace.root, environment
        )
        self._child: ChildGroup | None = None

    def warm_up(self) -> None:
        """Have the slow libraries imported while this process does something else."""
        self._send(None)

    def call(self, arguments: list[str], environment: Mapping[str, str], forwarder: OutputForwarder) -> int:
        """The command's exit status. A failure or an interrupt ends the process, and the next call starts another."""
        child = self._send([arguments, environment])
        try:
            child.follow(forwarder)
        finally:
            if forwarder.status != 0:
                self.close(forwarder)
        return child.process.returncode if forwarder.status is None else forwarder.status

    def close(self, forwarder: OutputForwarder) -> None:
        child, self._child = self._child, None
        if child:
            child.stop(forwarder)

    def _send(self, request: object) -> ChildGroup:
        self._child = self._child or self._start()
        with suppress(BrokenPipeError):  # following it shows why
            assert self._child.process.stdin
            self._child.process.stdin.write(json.dumps(request).encode() + b"\n")
            self._child.process.stdin.flush()
        return self._child


_open: dict[Path, DvcSession] = {}


@contextmanager
def dvc_session(workspace: Workspace, environment: Mapping[str, str]) -> Iterator[DvcSession]:
    """It may be nested, and the outermost block ends it."""
    if workspace.root in _open:
        yield _open[workspace.root]
        return
    _open[workspace.root] = DvcSession(workspace, environment)
    try:
        yield _open[workspace.root]
    finally:
        _open.pop(workspace.root).close(OutputForwarder(io.StringIO()))
