"""`deciderflow export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import current_workspace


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
