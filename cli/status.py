"""`deciderflow status`."""

from typing import Annotated

from typer import Option

from deciderflow.cli.shared import current_workspace


def status(as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Say what holds now, and what to do next."""
    found = current_workspace().status()
    print(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else found.describe())
