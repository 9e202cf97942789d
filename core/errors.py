"""Failures that are no bug, and so are printed without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

# Any write or read can meet these, so they are worded in one place.
DISK_REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Make room, and run the command again."),
    **dict.fromkeys([errno.EACCES, errno.EROFS], "Check its owner and permissions."),
}


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the line or key, and the remedy."""

    exit_code = 2


class TransientError(UserError):
    """A failure that may pass by itself, such as a download that broke off. The flow tries the stage again."""

    exit_code = 75


@contextmanager
def disk_faults() -> Iterator[None]:
    """A full or locked disk becomes the user's error. Also a decorator."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_REMEDIES:
            raise
        raise UserError(f"{error.filename or 'Cannot write'}: {error.strerror}. {DISK_REMEDIES[error.errno]}") from None
