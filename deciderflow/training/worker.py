"""One of the processes that torchrun starts. When one fails all end, where under NCCL they would wait for minutes."""

import logging
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from torch import distributed

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import keep_heap
from deciderflow.core.errors import UserError, disk_faults, first_line
from deciderflow.core.formats.training import Plan
from deciderflow.core.workspace import Workspace
from deciderflow.models.distributed import ProcessGroup
from deciderflow.training.job import Job
from deciderflow.training.session import train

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


def main(root: str, plan_json: str, mailbox: str) -> None:
    """A failure's message and a stop go back through the folder `mailbox`."""
    job, plan = Job(Workspace(Path(root))), Plan.model_validate_json(plan_json)
    stop = Path(mailbox) / "stop"
    group = ProcessGroup.join(plan.device, sharded=job.params.hardware.strategy == "fsdp")
    keep_heap()
    print_bare_messages(logging.INFO if group.leads else logging.WARNING)
    watch = FailureWatch(Path(mailbox) / f"{group.rank}.txt")
    try:
        with disk_faults():
            train(job, plan, group, stop.exists)
    except UserError as error:
        watch.end(str(error))
    except KeyboardInterrupt:
        stop.touch()
    except Exception as error:
        traceback.print_exc()
        watch.end(f"Process {group.rank} failed: {first_line(error)}. Its traceback stands above, on its machine.")
    watch.end()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
