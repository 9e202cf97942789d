"""The commands that use a released model: from `status` and `serve` to `export` and `compare`."""

import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Argument, Option

from deciderflow.cli import current_workspace

Review = Annotated[
    bool, Option("--review", help="Keep the decisions, draw checks for people, and follow the live certificate.")
]


def status(as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Say what holds now, and what to do next."""
    found = current_workspace().status()
    print(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else found.describe())


def predict(
    file: Annotated[Path, Argument(metavar="FILE")],
    model: Annotated[str | None, Option(metavar="DIR", help="A folder or a version. Default: the champion.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .jsonl. Default: print.")] = None,
    review: Review = False,
) -> None:
    """Answer the questions for each record of a file."""
    current_workspace().predict(file, out, model=model, review=review)


def serve(
    model: Annotated[
        str | None, Option(metavar="M", help="A version or a folder. Default: follow the champion.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="0 takes any that is free.")] = 8000,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Append each state and its answers to this .jsonl.")
    ] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Listen beyond loopback with no key.")] = False,
    review: Review = False,
) -> None:
    """Answer over HTTP, and show the pages. With DECIDERFLOW_API_KEY set, requests need that bearer key."""
    if model and Path(model).expanduser().is_dir() and not Path("params.yaml").exists():  # an export, from anywhere
        from deciderflow.core.workspace import Workspace
        from deciderflow.serving.server.launch import serve_model

        serve_model(Workspace(Path.cwd()), model, host, port, log, no_auth=no_auth, review=review)
    else:
        current_workspace().serve(model, host, port, log, no_auth=no_auth, review=review)


def invite(
    name: Annotated[str, Argument(metavar="NAME")],
    url: Annotated[
        str | None, Option(metavar="ADDRESS", help="The server's, as they reach it. Default: where it last listened.")
    ] = None,
    revoke: Annotated[bool, Option("--revoke", help="End that person's link.")] = False,
) -> None:
    """Make a personal link to the review page."""
    if revoke:
        current_workspace().revoke(name)
        print("That link no longer works. The labels that were given through it stay.")
        return
    link = current_workspace().invite(name, url)
    print(link)
    print("Whoever has this link can label under that name, and nothing more. It is shown only now.", file=sys.stderr)
    if urlsplit(link).hostname in ("127.0.0.1", "::1", "localhost"):
        remedy = "set DECIDERFLOW_API_KEY, run `deciderflow serve --review --host 0.0.0.0`, and invite them again"
        print(f"It works only on this machine. For others, {remedy}.", file=sys.stderr)


def pause() -> None:
    """Let no answer clear, until you resume."""
    current_workspace().pause()


def resume() -> None:
    """End a pause."""
    current_workspace().resume()


def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    version: Annotated[str | None, Option(help="A released version. Default: the champion.")] = None,
    format: Annotated[
        str,
        Option(metavar="folder|onnx|gguf", help="A copy, or a conversion: onnx for an encoder, gguf for a decoder."),
    ] = "folder",
    quantize: Annotated[bool, Option("--quantize", help="Round a conversion's weights to 8 bits.")] = False,
) -> None:
    """Write the champion to a folder, for serving."""
    current_workspace().export(folder, version, format=format, quantize=quantize)


def promote(version: Annotated[str, Argument(metavar="VERSION")]) -> None:
    """Roll back, or forward again: make a released version the champion."""
    current_workspace().promote(version)


def compare(
    a: Annotated[str, Argument(metavar="A")],
    b: Annotated[str, Argument(metavar="B")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write every changed answer to this file.")] = None,
) -> None:
    """Score two runs, versions or folders on the same rows."""
    from deciderflow.cli.comparison_tables import print_comparison

    workspace = current_workspace()
    print_comparison(workspace, f"A is {a}, and B is {b}.", workspace.compare(a, b, out), out)
