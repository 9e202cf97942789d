"""`deciderflow audit`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from deciderflow.cli.shared import Rows, SheetFile, current_workspace

audit = typer.Typer(
    help="Certify the challenger, or else the champion, on real traffic.", no_args_is_help=True, rich_markup_mode=None
)


@audit.command()
def draw(
    traffic: Annotated[Path, Argument(metavar="TRAFFIC")], rows: Rows = 200, out: SheetFile = Path("audit.xlsx")
) -> None:
    """Write a random sample of a file, or of the server's log, for a person to label."""
    current_workspace().audit_draw(traffic, rows, out)


@audit.command()
def check(file: Annotated[Path, Argument(metavar="FILE")]) -> None:
    """Read the labels back, certify or withdraw rules, and promote a challenger. Exits 1 on a withdrawal."""
    if current_workspace().audit_check(file).withdrawn:
        raise SystemExit(1)
