import io
import logging

from hypothesis import given
from hypothesis import strategies as st

from deciderflow.core.console import BareMessages
from deciderflow.core.formats.training import StepRecord
from deciderflow.core.processes import OutputForwarder
from deciderflow.training import display

BAR = "\x1b[?25l\r\x1b[2K1/2\r\x1b[2KValidation: 50%\n1/2\r\x1b[2K2/2\n\x1b[?25hTrained.\n"
DVC = (
    "Running stage 'train':\n> deciderflow stage train\n{}Updating lock file 'dvc.lock'\n\n"
    "To track the changes with git, run:\n\n\tgit add dvc.lock\n\nUse `dvc push` to send your updates.\n"
)


@given(st.integers(1, 40))
def test_a_bar_reaches_the_console_whole_and_the_log_as_lines_however_it_arrives(size):
    console, log, text = io.StringIO(), [], DVC.format(BAR)
    forwarder = OutputForwarder(console, log.append)
    for start in range(0, len(text), size):
        forwarder.feed(text[start : start + size])
    assert console.getvalue() == BAR
    assert log == ["Validation: 50%", "2/2", "Trained."]


def test_a_bar_is_shown_before_its_line_ends():
    forwarder = OutputForwarder(io.StringIO())
    forwarder.feed("\r1/2")
    assert forwarder.console.getvalue() == "\r1/2"


def test_a_closed_console_loses_nothing_of_the_log():
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    log = []
    OutputForwarder(Closed(), log.append).feed("step 1\nstep 2\n")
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
    OutputForwarder(io.StringIO(), log.append).feed(capsys.readouterr().out)
    line, bar = log
    assert line == "step 1/3  loss 2.000  accuracy 50.0%  lr 1.0e-04  4.0 records/s  0:00:04 left"
    assert bar.endswith("0:00:02 left")
