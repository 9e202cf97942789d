"""How a user's mistake gets from a child process to its parent, since DVC turns every exit code into 255."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile

FAILURE_FILE = "DECIDERFLOW_FAILURE_FILE"


class Failure(StoredFile):
    message: str
    transient: bool

    def error(self) -> UserError:
        return (TransientError if self.transient else UserError)(self.message)


@contextmanager
def telling_parent() -> Iterator[None]:
    """Where the parent has named a file for it."""
    try:
        yield
    except UserError as error:
        if FAILURE_FILE not in os.environ:
            raise
        Failure(message=str(error), transient=isinstance(error, TransientError)).write(Path(os.environ[FAILURE_FILE]))
        raise SystemExit(error.exit_code) from None
