"""What a flow sends to Prefect's log, and all that is taken from Prefect beyond its documented calls."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def send_waiting_records(seconds: float) -> None:
    """Prefect sends the last events and logs at exit, when our server is gone, and has no public flush with a limit."""
    APILogWorker.drain_all(timeout=seconds)
    EventsWorker.drain_all(timeout=seconds)


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    run_logger, logger = get_run_logger(), logging.getLogger("deciderflow")

    class Forwarding(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_logger.log(record.levelno, "%s", record.getMessage())

    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := Forwarding())
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
