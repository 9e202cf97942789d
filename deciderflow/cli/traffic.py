"""The commands that take real traffic: `audit`, `drift`, `suggest`, `checks` and `add`."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from deciderflow.cli import Rows, SheetFile, current_workspace

Traffic = Annotated[list[Path] | None, Argument(metavar="[TRAFFIC]...", help="Default: the review store.")]

audit = typer.Typer(
    help="Certify the challenger, or else the champion, on real traffic.", no_args_is_help=True, rich_markup_mode=None
)


@audit.command()
def draw(traffic: Traffic = None, rows: Rows = 200, out: SheetFile = Path("audit.xlsx")) -> None:
    """Write a random sample of the traffic, for a person to label."""
    current_workspace().audit_draw(traffic, rows, out)


@audit.command()
def check(file: Annotated[Path, Argument(metavar="FILE")]) -> None:
    """Read the labels back, certify or withdraw rules, and promote a challenger. Exits 1 on a withdrawal."""
    if current_workspace().audit_check(file).withdrawn:
        raise SystemExit(1)


def drift(
    traffic: Traffic = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare traffic with that on which the certificate rests. Exits 1 on drift."""
    with redirect_stdout(sys.stderr):  # the progress
        found = current_workspace().drift(traffic)
    print(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else found.describe())
    if found.drifted:
        if not as_json:
            remedy = f"audit draw {shlex.join(map(str, traffic))}" if traffic else "checks"
            print(f"\nThe certificate may no longer hold. To find out: deciderflow {remedy}")
        raise SystemExit(1)


def suggest(
    files: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Default: data.unlabelled and the review store.")
    ] = None,
    rows: Rows = 100,
    out: SheetFile = Path("suggested.xlsx"),
) -> None:
    """Write the rows that are most worth labelling."""
    current_workspace().suggest(files, rows=rows, out=out)


def checks(rows: Rows = 100, out: SheetFile = Path("checks.xlsx")) -> None:
    """Write the next checks of the live certificate, for a person to label."""
    current_workspace().checks(rows, out)


def add(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: the review store's labels.")] = None,
) -> None:
    """Take the labels of a sheet, or of a file of ids and answers, and put them into the training data."""
    current_workspace().add(file)


def label(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Default: as for suggest.")] = None,
    rows: Rows = 200,
) -> None:
    """Have the language model in llm.url label the most useful rows. Its key is DECIDERFLOW_LLM_KEY."""
    current_workspace().label(files, rows=rows)
