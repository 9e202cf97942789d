"""Stages that cost no imports and end as a test needs, behind the real `deciderflow stage`: run this file as it."""

import os
import sys
import time

from deciderflow.cli import main
from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import write_text
from deciderflow.flows import stage


def attempts(workspace, name):
    with (workspace.root / f"{name}.attempts").open("a") as counts:
        counts.write(".")
        return counts.tell()


def flaky(workspace):
    if attempts(workspace, "flaky") == 1:
        raise TransientError("The download broke off.")


def mistaken(workspace):
    attempts(workspace, "mistaken")
    raise UserError("tickets.csv, line 3: no label.")


def broken(workspace):
    raise ZeroDivisionError("a bug")


def endless(workspace):
    try:
        write_text(workspace.root / "pid", str(os.getpid()))
        time.sleep(600)
    except KeyboardInterrupt:
        time.sleep(1)
        print("Saving.", flush=True)
        (workspace.root / "saved").touch()
        raise


if __name__ == "__main__":
    name = sys.argv[-1]
    stage.call_stage = lambda workspace, _: globals()[name](workspace)
    sys.argv[-1] = "train"  # any real stage's name passes the command's check
    main.main()
