"""Failures that are no bug, and so are printed without a traceback."""

import errno

# Any write or read can meet these, so the command line words them in one place.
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
