"""`deciderflow drift`."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import current_workspace


def drift(
    traffic: Annotated[Path, Argument(metavar="TRAFFIC")],
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare traffic with that on which the certificate rests. Exits 1 on drift."""
    with redirect_stdout(sys.stderr):  # the progress
        found = current_workspace().drift(traffic)
    print(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else found.describe())
    if found.drifted:
        if not as_json:
            print(
                f"\nThe certificate may no longer hold. To find out: deciderflow audit draw {shlex.quote(str(traffic))}"
            )
        raise SystemExit(1)
