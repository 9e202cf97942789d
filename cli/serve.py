"""`deciderflow serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from deciderflow.cli.shared import current_workspace


def serve(
    model: Annotated[
        str | None, Option(metavar="M", help="A version or a folder. Default: follow the champion.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="0 takes any that is free.")] = 8000,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Append each state and its answers to this .jsonl.")
    ] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Listen beyond loopback with no key.")] = False,
) -> None:
    """Answer over HTTP. With DECIDERFLOW_API_KEY set, requests need that bearer key."""
    from deciderflow.api.serving import serve_model
    from deciderflow.core.workspace import Workspace

    # An export is served from anywhere.
    workspace = Workspace(Path.cwd()) if model and Path(model).expanduser().is_dir() else current_workspace()
    serve_model(workspace, model or "champion", host, port, log, no_auth=no_auth)
