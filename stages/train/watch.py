"""End every process of a training when one fails. Under NCCL the others would wait in a collective for minutes."""

import os
import threading
import time
from pathlib import Path

from torch import distributed

BEAT_SECONDS = 1.0
RUNNING, DONE = None, ""  # any other state is a failure's message
DIED = "A process of the training has died, perhaps killed for lack of memory. Run the same command to resume."


class FailureWatch:
    """A thread with a group of its own, through which all the processes tell each other how they stand."""

    def __init__(self, message_file: Path) -> None:
        self._message_file, self._group = message_file, distributed.new_group(backend="gloo")
        self._state: str | None = RUNNING
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def end(self, failure: str = DONE) -> None:
        """Returns once all have ended well. After any failure, the process exits."""
        self._state = failure
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        states: list[str | None] = [RUNNING] * distributed.get_world_size()
        while RUNNING in states and not any(states):
            self._ended.wait(BEAT_SECONDS)
            try:
                distributed.all_gather_object(states, self._state, self._group)
            except RuntimeError:
                states = [DIED]
        if failure := next(filter(None, states), None):
            try:
                self._message_file.write_text(failure, encoding="utf-8")
            except OSError:  # the disk that filled may be this one
                os.write(2, f"{failure}\n".encode())
                os._exit(1)
            time.sleep(BEAT_SECONDS / 2)  # until the others have the message too
            os._exit(0)
