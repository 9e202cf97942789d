"""Failures that are no bug, and so are printed without a traceback."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

# Any write or read can meet these, so they are worded in one place.
DISK_REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Make room, and run the command again."),
    **dict.fromkeys([errno.EACCES, errno.EROFS], "Check its owner and permissions."),
}

FULL_DISK = re.compile("No space left on device|Disk quota exceeded|File too large|database or disk is full")


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the line or key, and the remedy."""

    exit_code = 2


class TransientError(UserError):
    """A failure that may pass by itself, such as a download that broke off. The flow tries the stage again."""

    exit_code = 75


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def disk_faults() -> Iterator[None]:
    """A full or locked disk becomes the user's error. Also a decorator."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_REMEDIES:
            place, remedy = error.filename or "Cannot write", DISK_REMEDIES[error.errno]
            raise UserError(f"{place}: {error.strerror}. {remedy}") from None
        # safetensors, tokenizers, SQLite and shutil tell of a full disk only in their words.
        if full := FULL_DISK.search(str(error)):
            raise UserError(f"Cannot write: {full[0]}. {DISK_REMEDIES[errno.ENOSPC]}") from None
        raise
