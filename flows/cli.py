"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from deciderflow.core.console import print_bare_messages
from deciderflow.core.errors import DISK_REMEDIES, UserError
from deciderflow.core.telemetry import switch_off_telemetry
from deciderflow.core.workspace import Workspace

app = typer.Typer(
    help="Train a calibrated decision model on your own data. Commands act on the workspace in the current folder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a parameter, as in train.lr=3e-4.")
]


def current_workspace() -> Workspace:
    workspace = Workspace(Path.cwd())
    if not workspace.params_file.is_file():
        raise UserError(f"{workspace.root} has no params.yaml. Go to a workspace, or make one: deciderflow init DIR")
    return workspace


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from deciderflow.core.params.given import overrides_from_environment
    from deciderflow.stages.validate_params.loading import parse_assignments

    return {**overrides_from_environment(), **parse_assignments(assignments or [])}


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Your labelled examples. Default: the sample.")] = None,
    state: Annotated[list[str] | None, Option(metavar="COLUMN", help="What the model reads. Repeatable.")] = None,
    label: Annotated[list[str] | None, Option(metavar="COLUMN", help="What it decides. Repeatable.")] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="A test set. Default: split from --data.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B,C", help="The columns of a file with no header.")] = None,
) -> None:
    """Make a workspace, for your data or the sample."""
    from deciderflow.flows.init import init_workspace

    init_workspace(folder, data, state or [], label or [], test, columns.split(",") if columns else None)


@app.command()
def doctor(
    assignments: Assignments = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    refresh_recipe: Annotated[bool, Option("--refresh-recipe", help="Fetch the upstream script again.")] = False,
    gpu_memory: Annotated[float | None, Option(metavar="GIB", help="Judge a machine whose GPUs have this.")] = None,
    gpus: Annotated[int | None, Option(min=1, max=64, metavar="N", help="The GPUs in each such machine.")] = None,
    machines: Annotated[int | None, Option(min=1, metavar="N", help="How many such machines.")] = None,
    disk: Annotated[float | None, Option(metavar="GIB", help="Judge a machine with this much free disk.")] = None,
) -> None:
    """Check everything before training, and train nothing."""
    from deciderflow.flows.doctor import Rental, doctor

    rental = Rental(gpu_memory, gpus, machines, disk)
    doctor(current_workspace(), overrides_of(assignments), as_json, rental, refresh_recipe=refresh_recipe)


@app.command()
def params(markdown: Annotated[bool, Option("--markdown", help="As docs/parameters.md.")] = False) -> None:
    """List every parameter with its meaning, range and default."""
    from deciderflow.flows.reference import print_reference

    print_reference(markdown)


@app.command()
def run(
    assignments: Assignments = None,
    until: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run the stages that are out of date, as a Prefect flow."""
    from deciderflow.flows.run import run_workspace

    run_workspace(current_workspace(), overrides_of(assignments), until)


@app.command()
def up(
    host: Annotated[str, Option(help="The address to listen on. Neither server asks for a login.")] = "127.0.0.1",
    prefect_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="Prefect's API and UI.")] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="The MLflow UI.")] = 5000,
    cron: Annotated[str | None, Option(help="Also run on this schedule, in UTC, as in '0 3 * * *'.")] = None,
) -> None:
    """Serve Prefect, the deployment and the MLflow UI until Ctrl-C."""
    from deciderflow.flows.up import serve_workspace

    serve_workspace(current_workspace(), host, prefect_port, mlflow_port, cron)


@app.command()
def predict(
    file: Annotated[Path, Argument(metavar="FILE")],
    model: Annotated[str | None, Option(metavar="DIR", help="A folder or a version. Default: the champion.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .jsonl. Default: print.")] = None,
) -> None:
    """Answer the questions for each record of a file."""
    from deciderflow.flows.predict import predict

    predict(current_workspace(), file, model, out)


@app.command()
def compare(
    a: Annotated[str, Argument(metavar="A")],
    b: Annotated[str, Argument(metavar="B")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write every changed answer to this file.")] = None,
) -> None:
    """Score two runs, versions or folders on the same rows."""
    from deciderflow.flows.compare import compare

    compare(current_workspace(), a, b, out)


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    version: Annotated[str | None, Option(help="A released version. Default: the champion.")] = None,
) -> None:
    """Write the champion to a folder, for serving."""
    from deciderflow.flows.export import export

    export(current_workspace(), folder, version)


@app.command()
def promote(version: Annotated[str, Argument(metavar="VERSION")]) -> None:
    """Roll back, or forward again: make a released version the champion."""
    from deciderflow.flows.export import promote

    promote(current_workspace(), version)


@app.command()
def stage(name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Run one stage, stale or not. This is what dvc.yaml calls."""
    from deciderflow.flows.stage import run_stage

    run_stage(current_workspace(), name)


def main() -> None:
    switch_off_telemetry()
    print_bare_messages()
    try:
        app(prog_name="deciderflow")
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in DISK_REMEDIES:
            raise
        print(f"{error.filename or 'Cannot write'}: {error.strerror}. {DISK_REMEDIES[error.errno]}", file=sys.stderr)
        sys.exit(UserError.exit_code)
