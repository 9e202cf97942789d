"""`deciderflow promote`."""

from typing import Annotated

from typer import Argument

from deciderflow.cli.shared import current_workspace


def promote(version: Annotated[str, Argument(metavar="VERSION")]) -> None:
    """Roll back, or forward again: make a released version the champion."""
    current_workspace().promote(version)
