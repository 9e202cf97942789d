"""The product's commands, run as a user runs them."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from deciderflow.core.dvc import create_workspace
from deciderflow.core.processes import is_alive
from support.workspaces import sample_workspace

BIN = Path(sys.executable).parent
IDENTITY = {f"GIT_{role}_{part}": "tester" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def environment(**settings):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **IDENTITY, **settings}


def command(folder, line, status=0, **settings):
    """What the command printed."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(shlex.split(line), cwd=folder, env=environment(**settings), timeout=900, **output)
    assert done.returncode == status, done.stdout
    return done.stdout


@contextmanager
def started(folder, line, log, **settings):
    with log.open("w") as output:
        process = subprocess.Popen(
            shlex.split(line), cwd=folder, env=environment(**settings), stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.wait()


def eventually(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return result


def all_end(processes):
    return eventually(lambda: not any(map(is_alive, processes)), seconds=120)


def toy_workspace(root, *stages):
    """A real DVC repository whose stages are those of toy_stages.py."""
    workspace = sample_workspace(root, root)
    (root / "config.json").write_text("{}")  # passes for a base model
    create_workspace(root)
    toys = shlex.join([sys.executable, str(Path(__file__).with_name("toy_stages.py"))])
    graph = {name: {"cmd": f"{toys} stage {name}", "always_changed": True} for name in stages}
    YAML().dump({"stages": graph}, root / "dvc.yaml")
    return workspace


def toy_process(workspace):
    """That of the `endless` stage, once it is under way."""
    eventually((workspace.root / "pid").exists)
    return psutil.Process(int((workspace.root / "pid").read_text()))
