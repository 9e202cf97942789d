"""`deciderflow predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import current_workspace


def predict(
    file: Annotated[Path, Argument(metavar="FILE")],
    model: Annotated[str | None, Option(metavar="DIR", help="A folder or a version. Default: the champion.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .jsonl. Default: print.")] = None,
) -> None:
    """Answer the questions for each record of a file."""
    current_workspace().predict(file, out, model=model)
