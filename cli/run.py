"""`deciderflow run`."""

from typing import Annotated

from typer import Option

from deciderflow.cli.shared import Assignments, current_workspace, overrides_of


def run(
    assignments: Assignments = None,
    until: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run the stages that are out of date, as a Prefect flow."""
    from deciderflow.flows.run import run_workspace

    # `Workspace.run` starts a process for this, and here is one already.
    run_workspace(current_workspace(), overrides_of(assignments), until)
