"""Run the training under torchrun, and bring its outcome back to this process."""

import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.training import HardwareParams
from deciderflow.core.processes import GRACE_SECONDS, Child
from deciderflow.training.job import Job


def launch(job: Job, plan: Plan) -> None:
    with TemporaryDirectory() as mailbox:
        worker = ["-m", "deciderflow.training.worker", str(job.workspace.root), plan.model_dump_json(), mailbox]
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
