"""What a flow's own process says, in the Prefect run's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger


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
