"""Run the training under torchrun, and bring its outcome back to this process."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.training import HardwareParams
from deciderflow.training.job import Job


def launch(job: Job, plan: Plan) -> None:
    with TemporaryDirectory() as mailbox:
        worker = ["-m", "deciderflow.training.worker", str(job.workspace.root), plan.model_dump_json(), mailbox]
        command = [sys.executable, "-m", "torch.distributed.run", *_topology(job.params.hardware), *worker]

        def stop(*_: object) -> None:
            # Not a signal, for torchrun would kill a worker that takes over 30 s to end its step and save.
            (Path(mailbox) / "stop").touch()

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            status = subprocess.run([*command, str(os.getpid())], start_new_session=True, check=False).returncode
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if message := next(Path(mailbox).glob("*.txt"), None):
            raise UserError(message.read_text(encoding="utf-8"))
        if (Path(mailbox) / "stop").exists():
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
