"""`deciderflow search`."""

from typing import Annotated

from typer import Option

from deciderflow.cli.shared import Assignments, current_workspace, overrides_of


def search(
    minutes: Annotated[
        float | None, Option(metavar="M", help="The budget. Default: 10, unless --trials is given.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="The most trials.")] = None,
    apply: Annotated[bool, Option("--apply", help="Write the winner into params.yaml.")] = False,
    assignments: Assignments = None,
) -> None:
    """Find the best kind, base, method and rate, without the test set."""
    from deciderflow.flows.search.command import search_workspace

    search_workspace(current_workspace(), overrides_of(assignments), minutes, trials, apply)
