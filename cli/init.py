"""`deciderflow init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Your labelled examples. Default: the sample.")] = None,
    state: Annotated[list[str] | None, Option(metavar="COLUMN", help="What the model reads. Repeatable.")] = None,
    label: Annotated[list[str] | None, Option(metavar="COLUMN", help="What it decides. Repeatable.")] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="A test set. Default: split from --data.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B,C", help="The columns of a file with no header.")] = None,
    kind: Annotated[
        str | None, Option(metavar="decoder|encoder", help="Default: encoder, for fixed questions and no CUDA GPU.")
    ] = None,
    unlabelled: Annotated[Path | None, Option(metavar="FILE", help="States with no labels, for an encoder.")] = None,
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
        types=dict(each.rpartition("=")[::2] for each in types or ()),
        criteria=[each.strip() for each in criteria.split(",")] if criteria else None,
    )
    print(
        f"Made a workspace in {folder}, with this params.yaml:\n\n{workspace.params_file.read_text(encoding='utf-8')}"
    )
    print(f"Next: cd {shlex.quote(str(folder))} && deciderflow doctor && deciderflow run")
