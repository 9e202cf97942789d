"""Passes on what DVC and its stage print: as it is to the console, and as plain lines to a log."""

import codecs
import os
import re
import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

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
