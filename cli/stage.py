"""`deciderflow stage`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def stage(name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Run one stage, stale or not. This is what dvc.yaml calls."""
    from deciderflow.core.workspace import Workspace
    from deciderflow.flows.stage import run_stage

    run_stage(Workspace(Path.cwd()), name)
