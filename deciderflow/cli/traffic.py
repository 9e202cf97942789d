"""The commands that take real traffic: `audit`, `drift`, `suggest` and `add`."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from deciderflow.cli import Rows, SheetFile, current_workspace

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


def drift(
    traffic: Annotated[Path, Argument(metavar="TRAFFIC")],
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare traffic with that on which the certificate rests. Exits 1 on drift."""
    with redirect_stdout(sys.stderr):  # the progress
        found = current_workspace().drift(traffic)
    print(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else found.describe())
    if found.drifted:
        if not as_json:
            print(
                f"\nThe certificate may no longer hold. To find out: deciderflow audit draw {shlex.quote(str(traffic))}"
            )
        raise SystemExit(1)


def suggest(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: data.unlabelled.")] = None,
    rows: Rows = 100,
    out: SheetFile = Path("suggested.xlsx"),
) -> None:
    """Write the rows that are most worth labelling."""
    current_workspace().suggest(file, rows=rows, out=out)


def add(file: Annotated[Path, Argument(metavar="FILE")]) -> None:
    """Put a labelled sheet into the training data."""
    current_workspace().add(file)
