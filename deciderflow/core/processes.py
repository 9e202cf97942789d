"""The one way to start a child process, and its output, its failures and its end. No child outlives its parent."""

import codecs
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TextIO

import psutil

from deciderflow.core.errors import TransientError, UserError

GRACE_SECONDS = 600  # for a training to finish its step and save
# Runs a command beside a watcher. The pipe $0 closes when the parent ends, even by a kill. The watcher then sends
# SIGTERM to the process group, and reads the pipe $1 in the parent's place, so that a stage can still print and save.
TETHER = '(trap "" TERM; read _ <"/dev/fd/$0"; kill 0; cat "/dev/fd/$1") >/dev/null 2>&1 & shift; exec "$@"'
PIPED = "DECIDERFLOW_PIPED"  # is set where a parent reads the output, and so the next two kinds of line
STATUS, FAILURE = "\0status ", "\0failure "
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Child:
    """`python -m` with `module`, in a process group of its own. It prints to the file `output`, or to our console."""

    def __init__(
        self,
        module: Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None = None,
        output: int | None = None,
        reader: int | None = None,
    ) -> None:
        """`reader` is the other end of `output`, where that is a pipe."""
        far_end, near_end = os.pipe()
        pipes = [far_end, reader or far_end]
        self._tether = os.fdopen(near_end, "wb")
        self.process = subprocess.Popen(
            # -P: a file of the user's in the workspace must not stand in for a module.
            ["/bin/sh", "-c", TETHER, *map(str, pipes), sys.executable, "-P", "-m", *module],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            pass_fds=pipes,
            start_new_session=True,
        )
        os.close(far_end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self, seconds: float = GRACE_SECONDS) -> None:
        """SIGTERM for the group, and SIGKILL for what is left after `seconds` or at an interrupt."""
        with self._tether, self.process:
            try:
                self._signal(signal.SIGTERM)
                self._wait(seconds)
            finally:
                self.kill()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self.process.pid, number)

    def _wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)


class PipedChild(Child):
    """A child whose output is forwarded. It may take requests, each a line of JSON, and answer with `tell_status`."""

    def __init__(self, module: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        reader, writer = os.pipe()
        self._pipe = os.fdopen(reader, "rb", buffering=0)
        self._forwarder = OutputForwarder()
        super().__init__(module, {**environment, PIPED: "1"}, folder, writer, reader)
        os.close(writer)

    def send(self, request: object) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # following it shows why
            self.process.stdin.write(json.dumps(request).encode() + b"\n")

    def follow(self, forwarder: "OutputForwarder") -> int:
        """The status of the request, else of the child. Unless a request has succeeded, the child is stopped."""
        self._forwarder = forwarder
        try:
            self._read(while_true=lambda: self.process.poll() is None and forwarder.status is None)
            return self.process.wait() if forwarder.status is None else forwarder.status
        finally:
            if forwarder.status != 0:
                with self._pipe:
                    self.stop()

    def _wait(self, seconds: float) -> None:
        """For all that write to the pipe: a stage goes on saving when the process that started it has ended."""
        deadline = time.monotonic() + seconds
        self._read(while_true=lambda: time.monotonic() < deadline)
        self._forwarder.finish()

    def _read(self, while_true: Callable[[], bool]) -> None:
        while while_true():
            if select.select([self._pipe], [], [], 0.2)[0]:
                if not (chunk := self._pipe.read(1 << 16)):
                    return
                self._forwarder.feed(chunk)


class OutputForwarder:
    """Gives the console a child's output as it comes, and `log` its whole lines as plain text."""

    def __init__(self, console: TextIO | None = None, log: Callable[[str], None] = lambda line: None) -> None:
        self.status: int | None = None
        self.failure: UserError | None = None
        self.last_line = ""
        self._console, self._log = console, log
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._line = ""  # begun and not yet ended
        self._shown = 0  # how much of it the console has

    def feed(self, chunk: bytes) -> None:
        *lines, self._line = (self._line + self._decoder.decode(chunk)).split("\n")
        for line in lines:
            self._end_line(line)
            self._shown = 0
        if "\r" in self._line:  # a progress bar redraws itself without ever ending its line
            self.show(self._line[self._shown :])
            self._line = self._line[self._line.rindex("\r") :]
            self._shown = len(self._line)

    def finish(self) -> None:
        if self._line:
            self.feed(b"\n")

    def show(self, text: str) -> None:
        if self._console:
            with suppress(OSError):  # a closed console must not stop a training
                print(text, end="", file=self._console, flush=True)

    def reworded(self, line: str) -> str:
        """What to show of a plain line. Empty: nothing."""
        return line

    def cause(self) -> str:
        """Of a failure that the child did not explain, such as a bug."""
        return self.last_line and f"Its last line: {self.last_line}"

    def _end_line(self, line: str) -> None:
        plain = ESCAPES.sub("", line).rpartition("\r")[2].rstrip()
        if plain.startswith(STATUS):
            self.status = int(plain.removeprefix(STATUS))
        elif plain.startswith(FAILURE):
            message, transient = json.loads(plain.removeprefix(FAILURE))
            self.failure = (TransientError if transient else UserError)(message)
        elif words := self.reworded(plain):
            self.show((line[self._shown :] if words == plain else words) + "\n")
            self._log(words)
            self.last_line = words
        else:  # it may still hold a code, such as the one that brings the cursor back
            self.show("".join(ESCAPES.findall(line[self._shown :])))


def tell_status(status: int) -> None:
    print(f"\n{STATUS}{status}", flush=True)


@contextmanager
def telling_parent() -> Iterator[None]:
    """A user's error goes to the parent that reads the output, if one does."""
    try:
        yield
    except UserError as error:
        if PIPED not in os.environ:
            raise
        print(f"\n{FAILURE}{json.dumps([str(error), isinstance(error, TransientError)])}", flush=True)
        raise SystemExit(error.exit_code) from None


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
