"""The command line: its list of commands, and the one place where a user's mistake is printed."""

import io
import os
import sys

import typer

from deciderflow.cli.erasure import forget
from deciderflow.cli.pipeline import doctor, init, params, run, search, stage, up
from deciderflow.cli.traffic import add, audit, checks, drift, label, suggest
from deciderflow.cli.versions import compare, export, invite, pause, predict, promote, resume, serve, status
from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import keep_heap, short_spins, switch_off_telemetry
from deciderflow.core.errors import UserError, disk_faults

app = typer.Typer(
    help="Train a calibrated decision model on your own data. Commands act on the workspace in the current folder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


for command in (
    init,
    doctor,
    params,
    run,
    status,
    search,
    up,
    predict,
    serve,
    invite,
    pause,
    resume,
    compare,
    export,
    promote,
    drift,
    suggest,
    checks,
    add,
    label,
    forget,
    stage,
):
    app.command()(command)
app.add_typer(audit, name="audit")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    switch_off_telemetry()
    print_bare_messages()
    keep_heap()
    os.environ.update(short_spins())
    try:
        with disk_faults():
            app(prog_name="deciderflow")
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
