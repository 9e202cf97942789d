"""One of the processes that torchrun starts."""

import logging
import sys
from pathlib import Path

import psutil
from torch import distributed

from deciderflow.core.console import print_bare_messages
from deciderflow.core.errors import UserError
from deciderflow.core.heap import keep_heap
from deciderflow.core.planning.plan import Plan
from deciderflow.core.processes import is_alive
from deciderflow.core.workspace import Workspace
from deciderflow.models.distributed import ProcessGroup
from deciderflow.stages.train.job import Job
from deciderflow.stages.train.session import train


def main(root: str, plan_json: str, mailbox: str, stage_pid: str) -> None:
    """A user's mistake and a stop go back through the folder `mailbox`, so torchrun reports bugs alone."""
    job, plan = Job(Workspace(Path(root))), Plan.model_validate_json(plan_json)
    stage, stop = psutil.Process(int(stage_pid)), Path(mailbox) / "stop"
    group = ProcessGroup.join(plan.device, sharded=job.params.hardware.strategy == "fsdp")
    keep_heap()
    print_bare_messages(logging.INFO if group.leads else logging.WARNING)
    try:
        train(job, plan, group, lambda: stop.exists() or not is_alive(stage))
    except UserError as error:
        (Path(mailbox) / f"{group.rank}.txt").write_text(str(error), encoding="utf-8")
    except KeyboardInterrupt:
        stop.touch()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
