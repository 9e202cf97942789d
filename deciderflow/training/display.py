"""Progress for people: a bar on a terminal, and plain lines, which are all that a log keeps."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from deciderflow.core.formats.training import StepRecord, ValidationRecord

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_LINES_ABOVE_A_BAR = 60


class Display:
    def __init__(self, bar: Progress, total_steps: int, records_per_step: float) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=total_steps, visible=False)
        self._total_steps = total_steps
        self._records_per_step = records_per_step
        self._recent: deque[StepRecord] = deque(maxlen=10)
        self._last_line = -float("inf")

    def show(self, record: StepRecord | ValidationRecord) -> None:
        if isinstance(record, ValidationRecord):
            log.info(_validation_line(record))
            return
        self._recent.append(record)
        speed = 1 / fmean(1 / step.records_per_second for step in self._recent)
        left = timedelta(seconds=round((self._total_steps - record.step) * self._records_per_step / speed))
        figures = (
            f"loss {fmean(step.loss for step in self._recent):.3f}  "
            f"accuracy {fmean(step.accuracy for step in self._recent):.1%}  "
            f"lr {record.lr:.1e}  {speed:.1f} records/s  {left} left"
        )
        self._bar.update(self._task, completed=record.step, description=figures, visible=True)
        pause = SECONDS_BETWEEN_LINES if self._bar.disable else SECONDS_BETWEEN_LINES_ABOVE_A_BAR
        if time.monotonic() - self._last_line >= pause:
            self._last_line = time.monotonic()
            log.info("step %d/%d  %s", record.step, self._total_steps, figures)


def _validation_line(record: ValidationRecord) -> str:
    line = (
        f"Validation at epoch {record.epoch:.3g}: loss {record.loss:.3f} "
        f"({record.calibrated_loss:.3f} calibrated), accuracy {record.accuracy:.1%}"
    )
    test = "" if record.test_loss is None else f"; test loss {record.test_loss:.3f}, {record.test_accuracy:.1%}"
    return line + (", the best so far" if record.best else "") + test


@contextmanager
def progress_display(total_steps: int, records_per_step: float) -> Iterator[Display]:
    console = Console(soft_wrap=True)  # or a line above the bar would reach the log in pieces
    columns = (BarColumn(bar_width=12), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        yield Display(bar, total_steps, records_per_step)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Appends, so that a resumed run has one log."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger = logging.getLogger("deciderflow")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()
