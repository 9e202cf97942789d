"""The log's messages on standard output, with nothing added."""

import logging
from contextlib import suppress


class BareMessages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stdout as it is now, since a progress bar replaces it to keep lines above itself.
        with suppress(OSError):  # a closed console must not stop a training
            print(self.format(record), flush=True)


def print_bare_messages(level: int = logging.INFO) -> None:
    logger = logging.getLogger("deciderflow")
    logger.addHandler(BareMessages())
    logger.setLevel(level)
    logger.propagate = False
