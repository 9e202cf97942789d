"""`deciderflow params`."""

from typing import Annotated

from typer import Option


def params(markdown: Annotated[bool, Option("--markdown", help="As docs/parameters.md.")] = False) -> None:
    """List every parameter with its meaning, range and default."""
    from deciderflow.api.reference import plain_lines, reference_page

    print(reference_page() if markdown else "\n".join(plain_lines()))
