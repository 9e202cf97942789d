"""Training in several processes: torchrun's start, and each worker, which runs this module."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import distributed

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import keep_heap
from deciderflow.core.errors import UserError, disk_faults, first_line
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.sections import HardwareParams
from deciderflow.core.processes import GRACE_SECONDS, Child
from deciderflow.core.workspace import Workspace
from deciderflow.models.distributed import ProcessGroup
from deciderflow.training.job import Job
from deciderflow.training.session import train

BEAT_SECONDS = 1.0
RUNNING, DONE = None, ""  # any other state is a failure's message
DIED = "A process of the training has died, perhaps killed for lack of memory. Run the same command to resume."


def launch(job: Job, plan: Plan) -> None:
    """Train under torchrun, and bring the outcome back to this process."""
    with TemporaryDirectory() as mailbox:
        worker = ["-m", __name__, str(job.workspace.root), plan.model_dump_json(), mailbox]
        # If this process is killed, torchrun gets SIGTERM and passes it on, and the workers need their time to save.
        options = [*_topology(job.params.hardware), f"--shutdown-timeout={GRACE_SECONDS}"]
        stop = Path(mailbox) / "stop"
        # A file and not a signal, at which torchrun would print a traceback.
        before = {number: signal.signal(number, lambda *_: stop.touch()) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            # The variable does for the workers what -P does for torchrun.
            with Child(["torch.distributed.run", *options, *worker], {**os.environ, "PYTHONSAFEPATH": "1"}) as torchrun:
                status = torchrun.process.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if message := next(Path(mailbox).glob("*.txt"), None):
            raise UserError(message.read_text(encoding="utf-8"))
        if stop.exists():
            raise KeyboardInterrupt
    if status:
        raise RuntimeError(f"torchrun ended with status {status}; the workers' errors stand above.")


def _topology(hardware: HardwareParams) -> list[str]:
    processes = f"--nproc-per-node={hardware.processes}"
    if hardware.machines == 1:
        return [processes, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    host, port = hardware.address.rsplit(":", 1)
    place = [f"--nnodes={hardware.machines}", f"--node-rank={hardware.machine_rank}"]
    return [processes, *place, f"--master-addr={host}", f"--master-port={port}"]


class FailureWatch:
    """A thread with a group of its own, through which all the processes tell each other how they stand.

    When one fails all end, where under NCCL the others would wait in a collective for minutes.
    """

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
    """One worker. A failure's message and a stop go back through the folder `mailbox`."""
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
