"""The command that removes a person's records."""

from typing import Annotated

import typer
from typer import Option

from deciderflow.cli import current_workspace
from deciderflow.core.errors import UserError


def forget(
    where: Annotated[
        list[str], Option(metavar="COLUMN=VALUE", help="Whose records to remove. Given twice, both must hold.")
    ],
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a customer's records from the workspace, and keep them out of training. It shows them first, and asks."""
    given = dict(condition.partition("=")[::2] for condition in where)
    if len(given) < len(where):
        raise UserError("--where names one column twice. Run forget once for each value.")
    if current_workspace().forget(given, confirm=None if yes else _ask).refused:
        print("Nothing was removed.")
        raise SystemExit(1)


def _ask(plan: str) -> bool:
    print(plan)
    try:
        return typer.confirm("This cannot be undone. Remove them?")
    except typer.Abort:
        raise UserError("\nNothing was removed. To go on with no question, add --yes.") from None
