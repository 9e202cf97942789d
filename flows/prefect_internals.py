"""All that is taken from Prefect beyond its documented calls. test_pipeline.py finds what this sends."""

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def send_waiting_records(seconds: float) -> None:
    """Prefect sends the last events and logs at exit, when our server is gone, and has no public flush with a limit."""
    APILogWorker.drain_all(timeout=seconds)
    EventsWorker.drain_all(timeout=seconds)
