"""`deciderflow add`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from deciderflow.cli.shared import current_workspace


def add(file: Annotated[Path, Argument(metavar="FILE")]) -> None:
    """Put a labelled sheet into the training data."""
    current_workspace().add(file)
