"""The commands that make a model: `init`, `doctor`, `params`, `run`, `search`, `up` and `stage`."""

import json
import shlex
import signal
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from deciderflow.cli import Assignments, current_workspace, overrides_of
from deciderflow.core.errors import UserError

if TYPE_CHECKING:
    from deciderflow.api.doctor import Section


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Your labelled examples. Default: the sample.")] = None,
    state: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="What the model reads. Repeatable. Default: a proposal.")
    ] = None,
    label: Annotated[list[str] | None, Option(metavar="COLUMN", help="What it decides. Repeatable.")] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="A test set. Default: split from --data.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B,C", help="The columns of a file with no header.")] = None,
    kind: Annotated[
        str | None, Option(metavar="decoder|encoder", help="Default: encoder, for fixed questions and no CUDA GPU.")
    ] = None,
    unlabelled: Annotated[Path | None, Option(metavar="FILE", help="Unlabelled messages. Enough to start.")] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="COLUMN=TYPE", help="choice, noul, score or multilabel. Default: a guess."),
    ] = None,
    criteria: Annotated[
        str | None, Option(metavar="A,B,C", help="The options, levels or positions of one --label.")
    ] = None,
) -> None:
    """Make a workspace, for your data or the sample."""
    from deciderflow.api import Workspace

    workspace = Workspace.create(
        folder,
        data,
        state or [],
        label or [],
        test,
        columns.split(",") if columns else None,
        kind=kind,
        unlabelled=unlabelled,
        types=dict(pair.rpartition("=")[::2] for pair in types or ()),
        criteria=[option.strip() for option in criteria.split(",")] if criteria else None,
    )
    print(
        f"Made a workspace in {folder}, with this params.yaml:\n\n{workspace.params_file.read_text(encoding='utf-8')}"
    )
    print(f"Next: cd {shlex.quote(str(folder))} && deciderflow doctor && deciderflow run")


def doctor(
    assignments: Assignments = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    refresh_recipe: Annotated[bool, Option("--refresh-recipe", help="Fetch the upstream script again.")] = False,
    gpu_memory: Annotated[float | None, Option(metavar="GIB", help="Judge a machine whose GPUs have this.")] = None,
    gpus: Annotated[int | None, Option(min=1, max=64, metavar="N", help="The GPUs in each such machine.")] = None,
    machines: Annotated[int | None, Option(min=1, metavar="N", help="How many such machines.")] = None,
    disk: Annotated[float | None, Option(metavar="GIB", help="Judge a machine with this much free disk.")] = None,
    verbose: Annotated[bool, Option("--verbose", help="Show all that each stage found.")] = False,
) -> None:
    """Check everything before training, and train nothing."""
    found = current_workspace().doctor(
        overrides_of(assignments),
        gpu_memory=gpu_memory,
        gpus=gpus,
        machines=machines,
        disk=disk,
        refresh_recipe=refresh_recipe,
        on_section=None if as_json else _print_section if verbose else _print_briefly,
    )
    if as_json:
        report = {"verdict": found.verdict, "findings": found.findings, "stages": found.stages}
        print(json.dumps(report | found.outputs, indent=2))
    else:
        for level in ("recommendation", "warning", "error"):
            if messages := [f"  - {finding['message']}" for finding in found.findings if finding["level"] == level]:
                print(f"{level.capitalize()}s", *messages, "", sep="\n")
        if found.verdict != "cannot run":
            print("Next: deciderflow run" + "".join(f" --set {shlex.quote(pair)}" for pair in assignments or ()))
        print(f"Verdict: {found.verdict}")
    if found.verdict == "cannot run":
        raise SystemExit(UserError.exit_code)


def params(markdown: Annotated[bool, Option("--markdown", help="As docs/parameters.md.")] = False) -> None:
    """List every parameter with its meaning, range and default."""
    from deciderflow.cli.reference import plain_lines, reference_page

    print(reference_page() if markdown else "\n".join(plain_lines()))


def run(
    assignments: Assignments = None,
    until: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run the stages that are out of date, as a Prefect flow."""
    from deciderflow.flows.run import run_workspace

    # `Workspace.run` starts a process for this, and here is one already.
    run_workspace(current_workspace(), overrides_of(assignments), until)


def search(
    minutes: Annotated[
        float | None, Option(metavar="M", help="The budget. Default: 10, unless --trials is given.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="The most trials.")] = None,
    apply: Annotated[bool, Option("--apply", help="Write the winner into params.yaml.")] = False,
    assignments: Assignments = None,
) -> None:
    """Find the best kind, base, method and rate, without the test set."""
    from deciderflow.flows.run import search_workspace

    search_workspace(current_workspace(), overrides_of(assignments), minutes, trials, apply)


def up(
    host: Annotated[str, Option(help="The address to listen on. Neither server asks for a login.")] = "127.0.0.1",
    prefect_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="Prefect's API and UI.")] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="The MLflow UI.")] = 5000,
    cron: Annotated[str | None, Option(help="Also run on this schedule, in UTC, as in '0 3 * * *'.")] = None,
    traffic: Annotated[str, Option(metavar="FILE", help="The server's --log, for the monitor.")] = "traffic.jsonl",
    monitor_cron: Annotated[str, Option(help="When the monitor looks for drift, in UTC.")] = "0 6 * * *",
) -> None:
    """Serve Prefect, the deployments and the MLflow UI until Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGINT):  # a shell's background job starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    current_workspace().up(host, prefect_port, mlflow_port, cron, traffic=traffic, monitor_cron=monitor_cron)


def stage(name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Run one stage, stale or not. This is what dvc.yaml calls."""
    from deciderflow.core.workspace import Workspace
    from deciderflow.flows.stage import run_stage

    run_stage(Workspace(Path.cwd()), name)


def _print_section(section: "Section") -> None:
    body = textwrap.indent("\n".join(section.lines), "  ")
    print(f"{section.stage}\n{body}\n" if body else f"{section.stage}\n", flush=True)


def _print_briefly(section: "Section") -> None:
    """The values that are no plain default, the data, and the time that it will take."""
    lines = [line for text in section.lines for line in text.splitlines()]
    shown = {
        "validate_params": [line for line in lines[:-1] if not line.endswith("  default")],
        "prepare_data": lines,
        "check_gpu": [
            line for line in lines if line.startswith(("Device", "Work", "With `", "  state_first", "  schema_first"))
        ],
    }
    if shown.get(section.stage):
        print(*shown[section.stage], "", sep="\n", flush=True)
