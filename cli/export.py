"""`deciderflow export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import current_workspace


def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    version: Annotated[str | None, Option(help="A released version. Default: the champion.")] = None,
) -> None:
    """Write the champion to a folder, for serving."""
    current_workspace().export(folder, version)
