"""What a flow sends to Prefect's log, and all that is taken from Prefect beyond its documented calls."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.events.worker import EventsWorker
from prefect.exceptions import FailedRun
from prefect.logging.handlers import APILogWorker

from deciderflow.core.environment import switch_off_telemetry


def begin_flow() -> None:
    """A worker does not come through the command line, which would have prepared the process."""
    switch_off_telemetry()
    logging.getLogger("prefect.flow_runs").addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    """A deployment's engine raises the failed state that a flow has returned, and logs that as if it were a bug."""
    if record.exc_info and isinstance(failure := record.exc_info[1], FailedRun):
        record.msg, record.args, record.exc_info = str(failure), (), None
    return True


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


def main() -> None:
    """`prefect`, for a server on SQLite whose transactions take the write lock as they begin.

    Prefect's read first and then write. SQLite fails such a one at once if another has written meanwhile, however long
    its timeout, and the server answers 503. No setting changes that.
    """
    from prefect.cli import app
    from prefect.server.database.configurations import AioSqliteConfiguration

    begin = AioSqliteConfiguration.begin_transaction
    AioSqliteConfiguration.begin_transaction = lambda self, session, **_: begin(self, session, True)  # type: ignore
    app()


if __name__ == "__main__":
    main()
