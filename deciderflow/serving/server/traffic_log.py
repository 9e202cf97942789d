"""`--log`: a line for each state, in a form that `predict`, `audit`, `suggest` and `drift` read."""

import errno
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from deciderflow.core.errors import UserError
from deciderflow.data.tables.row_files import JSON_LINES
from deciderflow.models.answers import BRIEF_FIELDS, Answer, Asked

log = logging.getLogger(__name__)


class TrafficLog:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in JSON_LINES:
            raise UserError(f"--log {path}: name a file that ends in .jsonl, so that the other commands read it.")
        self._path, self._failing = path.absolute(), False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._append(b"")
        except OSError as error:
            raise UserError(f"--log {path} cannot be written ({error.strerror}).") from None

    def add(self, version: str | None, records: Sequence[Asked], answers: Sequence[Mapping[str, Answer]]) -> None:
        """A full disk costs lines, and never an answer."""
        shared = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "version": version}
        lines = (
            {
                **shared,
                "state": state,
                "answers": {id: dict(zip(BRIEF_FIELDS, answer, strict=False)) for id, answer in found.items()},
            }
            for (state, _), found in zip(records, answers, strict=True)
        )
        try:
            self._append(b"".join(to_json(line, inf_nan_mode="null") + b"\n" for line in lines))
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("%s takes no more lines (%s). Requests are still answered.", self._path, error.strerror)
            self._failing = True

    def _append(self, lines: bytes) -> None:
        """Opened each time, so that the file may be rotated by moving it."""
        file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)  # `forget` holds it while it replaces the file
                if not os.fstat(file).st_nlink:
                    return self._append(lines)
            # A server that was killed as it wrote has left half a line.
            if lines and (size := os.fstat(file).st_size):
                os.lseek(file, size - 1, os.SEEK_SET)
                lines = lines if os.read(file, 1) == b"\n" else b"\n" + lines
            if (written := os.write(file, lines)) < len(lines):
                os.ftruncate(file, os.fstat(file).st_size - written)  # leave no half of a line
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(file)
