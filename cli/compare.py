"""`deciderflow compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import current_workspace


def compare(
    a: Annotated[str, Argument(metavar="A")],
    b: Annotated[str, Argument(metavar="B")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write every changed answer to this file.")] = None,
) -> None:
    """Score two runs, versions or folders on the same rows."""
    from deciderflow.cli.comparison_tables import print_comparison

    workspace = current_workspace()
    print_comparison(workspace, f"A is {a}, and B is {b}.", workspace.compare(a, b, out), out)
