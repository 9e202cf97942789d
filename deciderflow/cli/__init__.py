"""The commands: arguments in, words out. Imports wait for a command to run, so that `--help` is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from deciderflow.api import Workspace

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a parameter, as in train.lr=3e-4.")
]

Rows = Annotated[int, Option(metavar="N", help="How many rows to label.")]
SheetFile = Annotated[Path, Option(metavar="FILE", help="An .xlsx, with drop-downs, or a .csv.")]


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from deciderflow.core.params.given import overrides_from_environment, parse_assignments

    return {**overrides_from_environment(), **parse_assignments(assignments or [])}


def current_workspace() -> "Workspace":
    from deciderflow.api import Workspace

    return Workspace()
