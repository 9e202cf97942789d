"""Child processes: their output, their failures, and their end.

A child in a process group of its own, whose output is forwarded. Nothing that it starts outlives it.
"""

import codecs
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import psutil

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile


def identity(process: psutil.Process) -> str:
    """The start tells a process from a later one with its id. Since boot, it stays put when the clock is set."""
    return f"{process.pid} {process.create_time() - (psutil.boot_time() if psutil.LINUX else 0):.1f}"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def living(recorded: str) -> psutil.Process | None:
    """The process with this `identity`."""
    with suppress(psutil.NoSuchProcess, ValueError):
        process = psutil.Process(int(recorded.partition(" ")[0]))
        if identity(process) == recorded and is_alive(process):
            return process
    return None


FAILURE_FILE = "DECIDERFLOW_FAILURE_FILE"


class Failure(StoredFile):
    message: str
    transient: bool

    def error(self) -> UserError:
        return (TransientError if self.transient else UserError)(self.message)


@contextmanager
def telling_parent() -> Iterator[None]:
    """Where the parent has named a file for it."""
    try:
        yield
    except UserError as error:
        if FAILURE_FILE not in os.environ:
            raise
        Failure(message=str(error), transient=isinstance(error, TransientError)).write(Path(os.environ[FAILURE_FILE]))
        raise SystemExit(error.exit_code) from None


ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
DVC_CHATTER = re.compile(
    r"Running stage '|> deciderflow stage |(Updating|Generating) lock file|Use `dvc push`|Verifying data sources"
    r"|To track the changes with git|To enable auto staging|\tgit add |\tdvc config core.autostage"
    r"|Data and pipelines are up to date|'.*\.dvc' didn't change|WARNING: Process .* in RWLock-file"
)
DVC_SKIPPED = re.compile(r"Stage '.*' (didn't change|is cached)")
STATUS = "\0status "  # opens the line that ends a request to the DVC process
SKIP_REASONS = {"didn't change": "Up to date.", "is cached": "Restored from the cache."}


class OutputForwarder:
    def __init__(self, console: TextIO, log: Callable[[str], None] = lambda line: None) -> None:
        self.console = console
        self.log = log
        self.skipped: str | None = None  # why DVC ran nothing
        self.status: int | None = None
        self.errors: list[str] = []
        self.last_line = ""
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.line = ""  # begun and not yet ended
        self.shown = 0  # how much of it the console has

    def follow(self, reader: int, while_true: Callable[[], bool]) -> None:
        """Also ends when every writer has closed the pipe."""
        while while_true():
            if select.select([reader], [], [], 0.2)[0]:
                if not (chunk := os.read(reader, 1 << 16)):
                    return
                self.feed(self.decoder.decode(chunk))

    def drain(self, reader: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.follow(reader, while_true=lambda: time.monotonic() < deadline)
        if self.line:
            self.feed("\n")

    def feed(self, text: str) -> None:
        *lines, self.line = (self.line + text).split("\n")
        for line in lines:
            self.end_line(line)
            self.shown = 0
        if "\r" in self.line:  # a progress bar redraws itself without ever ending its line
            self.show(self.line[self.shown :])
            self.line = self.line[self.line.rindex("\r") :]
            self.shown = len(self.line)

    def show(self, text: str) -> None:
        with suppress(OSError):  # a closed console must not stop a training
            print(text, end="", file=self.console, flush=True)

    def end_line(self, line: str) -> None:
        plain = ESCAPES.sub("", line).rpartition("\r")[2].rstrip()
        if skipped := DVC_SKIPPED.match(plain):
            self.skipped = plain = line = SKIP_REASONS[skipped[1]]
        if plain.startswith(STATUS):
            self.status = int(plain.removeprefix(STATUS))
        elif plain.startswith("ERROR: "):
            self.errors.append(plain.removeprefix("ERROR: "))
        elif plain and not DVC_CHATTER.match(plain):
            self.show(line[self.shown :] + "\n")
            self.log(plain)
            self.last_line = plain
        else:  # it may still hold a code, such as the one that brings the cursor back
            self.show("".join(ESCAPES.findall(line[self.shown :])))

    def cause(self) -> str:
        """Of a failure that no stage explained: DVC's own, or a bug's last line."""
        return "\n".join(filter(None, [*self.errors, self.last_line and f"Its last line: {self.last_line}"]))


GRACE_SECONDS = 600  # for a training to finish its step and save


class ChildGroup:
    def __init__(self, command: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        self.reader, writer = os.pipe()
        # The child keeps the reading end open too, so a stage can still print and save after this process is killed.
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=writer,
            stderr=writer,
            pass_fds=[self.reader],
            start_new_session=True,
        )
        os.close(writer)

    def follow(self, forwarder: OutputForwarder) -> None:
        """Until the child ends, or reports the status of a request."""
        forwarder.follow(self.reader, while_true=lambda: self.process.poll() is None and forwarder.status is None)
        if forwarder.status is None:
            self.process.wait()
        if forwarder.status != 0:
            signal_group(self.process, signal.SIGTERM)  # what a killed stage left behind

    def stop(self, forwarder: OutputForwarder) -> None:
        try:
            self.process.terminate()  # the leader alone: a stage sees it die, and stops in its own way
            forwarder.drain(self.reader, GRACE_SECONDS)
        finally:
            signal_group(self.process, signal.SIGKILL)
            with suppress(BrokenPipeError), self.process:
                os.close(self.reader)


def signal_group(leader: subprocess.Popen[bytes], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(leader.pid, number)
