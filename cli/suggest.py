"""`deciderflow suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from deciderflow.cli.shared import Rows, SheetFile, current_workspace


def suggest(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: data.unlabelled.")] = None,
    rows: Rows = 100,
    out: SheetFile = Path("suggested.xlsx"),
) -> None:
    """Write the rows that are most worth labelling."""
    current_workspace().suggest(file, rows=rows, out=out)
