"""Failures that are no bug, and so are printed without a traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the line or key, and the remedy."""

    exit_code = 2


class TransientError(UserError):
    """A failure that may pass by itself, such as a download that broke off. The flow tries the stage again."""

    exit_code = 75
