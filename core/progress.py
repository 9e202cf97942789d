"""A line now and then while something slow goes on."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
