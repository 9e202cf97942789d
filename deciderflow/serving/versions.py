"""Serve what a command's argument names."""

from contextlib import ExitStack
from pathlib import Path

from deciderflow.core.workspace import Workspace
from deciderflow.monitoring.status import read_status
from deciderflow.registry.lookup import find_model
from deciderflow.serving.model import Model
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.launch import serve


def serve_model(workspace: Workspace, name: str, host: str, port: int, log: Path | None, *, no_auth: bool) -> None:
    """`workspace` need be none where `name` is a folder."""
    with ExitStack() as stack:

        def open_model() -> Served:
            model = Model(stack.enter_context(find_model(workspace, name)), workspace=workspace)
            return Served(model, workspace, lambda: read_status(workspace)) if name == "champion" else Served(model)

        serve(open_model, host, port, log, no_auth=no_auth)
