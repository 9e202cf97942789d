"""What the console shows: the log's bare messages, progress, and sizes and times in words."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

log = logging.getLogger(__name__)

GIB = 2**30
SECONDS_BETWEEN_LINES = 20
Item = TypeVar("Item")


class BareMessages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stdout as it is now, since a progress bar replaces it to keep lines above itself.
        with suppress(OSError):  # a closed console must not stop a training
            print(self.format(record), flush=True)


def print_bare_messages(level: int = logging.INFO) -> None:
    logger = logging.getLogger("deciderflow")
    logger.addHandler(BareMessages())
    logger.setLevel(level)
    logger.propagate = False


def with_progress(
    decisions: Iterable[Item], total: int, doing: str, clock: Callable[[], float] = time.monotonic
) -> Iterator[Item]:
    log.info("%s: %s decisions", doing, f"{total:,}")
    yield from _telling(decisions, lambda done: f"{doing}: {done:,} of {total:,}", clock)


def counting(rows: Iterable[Item], done: str) -> Iterator[Item]:
    """Where the total is unknown."""
    return _telling(rows, lambda count: f"{done} {count:,} rows so far.", time.monotonic)


def _telling(items: Iterable[Item], line: Callable[[int], str], clock: Callable[[], float]) -> Iterator[Item]:
    told = clock()
    for count, item in enumerate(items):
        if count and clock() - told >= SECONDS_BETWEEN_LINES:
            log.info("%s", line(count))
            told = clock()
        yield item


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / 2**20:,.0f} MiB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


class Complaint:
    """A fault that lasts is told once, however often it is met."""

    def __init__(self, log: logging.Logger, recovery: str = "") -> None:
        self.message, self._log, self._recovery = "", log, recovery

    def tell(self, message: str, *, is_bug: bool = False) -> None:
        if message != self.message:
            self._log.warning("%s", message, exc_info=is_bug)
        self.message = message

    def end(self) -> None:
        if self.message and self._recovery:
            self._log.warning("%s", self._recovery)
        self.message = ""
