import io
import logging
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deciderflow.core.console import BareMessages
from deciderflow.core.errors import TransientError
from deciderflow.core.formats.training import StepRecord
from deciderflow.core.processes import OutputForwarder, PipedChild
from deciderflow.flows.repro import DvcOutput
from deciderflow.training import display
from support.commands import all_end, eventually

BAR = "\x1b[?25l\r\x1b[2K1/2\r\x1b[2KValidation: 50%\n1/2\r\x1b[2K2/2\n\x1b[?25hTrained.\n"
DVC = (
    "Running stage 'train':\n> deciderflow stage train\n{}Updating lock file 'dvc.lock'\n\n"
    "To track the changes with git, run:\n\n\tgit add dvc.lock\n\nUse `dvc push` to send your updates.\n"
)
FAILING = """
from deciderflow.core.errors import TransientError
from deciderflow.core.processes import telling_parent
with telling_parent():
    print("50%", end="\\r")
    raise TransientError("Línea 1\\nline 2")
"""
SLEEPING = """
import pathlib, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    subprocess.Popen(["sleep", "600"])
    pathlib.Path("ready").touch()
    time.sleep(600)
finally:
    print("Saving." * 100_000, flush=True)  # more than a pipe holds
    pathlib.Path("saved").touch()
"""
PARENT = """
import os, pathlib
from deciderflow.core.processes import OutputForwarder, PipedChild
PipedChild(["program"], os.environ, pathlib.Path.cwd()).follow(OutputForwarder())
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The file that `python -m program` runs."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep if "PYTHONPATH" in os.environ else None)
    return tmp_path / "program.py"


def test_a_childs_error_reaches_its_parent_whole(program):
    program.write_text(FAILING, encoding="utf-8")
    status = PipedChild(["program"], os.environ, Path.cwd()).follow(output := OutputForwarder())
    assert (status, type(output.failure), str(output.failure)) == (75, TransientError, "Línea 1\nline 2")


def test_killing_a_parent_lets_its_child_save_and_leaves_nothing_running(program, tmp_path):
    program.write_text(SLEEPING)
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path) as parent:
        eventually((tmp_path / "ready").exists)
        processes = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    all_end(processes)
    assert len(processes) >= 2 and (tmp_path / "saved").exists()


@given(st.integers(1, 40))
def test_a_bar_reaches_the_console_whole_and_the_log_as_lines_however_it_arrives(size):
    console, log, text = io.StringIO(), [], DVC.format(BAR).encode()
    forwarder = DvcOutput(console, log.append)
    for start in range(0, len(text), size):
        forwarder.feed(text[start : start + size])
    assert console.getvalue() == BAR
    assert log == ["Validation: 50%", "2/2", "Trained."]


def test_a_bar_is_shown_before_its_line_ends():
    OutputForwarder(console := io.StringIO()).feed(b"\r1/2")
    assert console.getvalue() == "\r1/2"


def test_a_closed_console_loses_nothing_of_the_log():
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    log = []
    OutputForwarder(Closed(), log.append).feed(b"step 1\nstep 2\n")
    assert log == ["step 1", "step 2"]


def test_training_steps_reach_the_log_in_whole_lines_while_the_bar_is_drawn(monkeypatch, capsys, caplog):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "75"}.items():
        monkeypatch.setenv(name, value)
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(display.log, "handlers", [BareMessages()])
    figures = {"epoch": 0, "loss": 2, "accuracy": 0.5, "gradient_norm": 1, "lr": 1e-4, "head_lr": None}
    with display.progress_display(total_steps=3, records_per_step=8) as shown:
        for step in (1, 2):
            shown.show(StepRecord(step=step, records_per_second=4, **figures))
    log = []
    OutputForwarder(io.StringIO(), log.append).feed(capsys.readouterr().out.encode())
    line, bar = log
    assert line == "step 1/3  loss 2.000  accuracy 50.0%  lr 1.0e-04  4.0 records/s  0:00:04 left"
    assert bar.endswith("0:00:02 left")
