"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys

import typer

from deciderflow.cli.add import add
from deciderflow.cli.audit import audit
from deciderflow.cli.compare import compare
from deciderflow.cli.doctor import doctor
from deciderflow.cli.drift import drift
from deciderflow.cli.export import export
from deciderflow.cli.init import init
from deciderflow.cli.params import params
from deciderflow.cli.predict import predict
from deciderflow.cli.promote import promote
from deciderflow.cli.run import run
from deciderflow.cli.search import search
from deciderflow.cli.serve import serve
from deciderflow.cli.stage import stage
from deciderflow.cli.status import status
from deciderflow.cli.suggest import suggest
from deciderflow.cli.up import up
from deciderflow.core.console import print_bare_messages
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.heap import keep_heap
from deciderflow.core.telemetry import switch_off_telemetry
from deciderflow.core.threads import short_spins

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
    compare,
    export,
    promote,
    drift,
    suggest,
    add,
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
