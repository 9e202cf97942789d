"""What the console shows: the log's bare messages, progress, and sizes and times in words."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar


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


Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 20
logger = logging.getLogger(__name__)


def with_progress(
    decisions: Iterable[Item], total: int, doing: str, clock: Callable[[], float] = time.monotonic
) -> Iterator[Item]:
    logger.info("%s: %s decisions", doing, f"{total:,}")
    told = clock()
    for done, each in enumerate(decisions):
        if done and clock() - told >= SECONDS_BETWEEN_LINES:
            logger.info("%s: %s of %s", doing, f"{done:,}", f"{total:,}")
            told = clock()
        yield each


def counting(rows: Iterable[Item], done: str) -> Iterator[Item]:
    """Where the total is unknown."""
    told = time.monotonic()
    for count, each in enumerate(rows):
        if time.monotonic() - told >= SECONDS_BETWEEN_LINES:
            logger.info("%s %s rows so far.", done, f"{count:,}")
            told = time.monotonic()
        yield each


GIB = 2**30


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / 2**20:,.0f} MiB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
