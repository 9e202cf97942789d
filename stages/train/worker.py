"""One of the processes that torchrun starts."""

import logging
import sys
import traceback
from pathlib import Path

import psutil
from torch import distributed

from deciderflow.core.console import print_bare_messages
from deciderflow.core.errors import UserError, disk_faults, first_line
from deciderflow.core.heap import keep_heap
from deciderflow.core.planning.plan import Plan
from deciderflow.core.processes import is_alive
from deciderflow.core.workspace import Workspace
from deciderflow.models.distributed import ProcessGroup
from deciderflow.stages.train.job import Job
from deciderflow.stages.train.session import train
from deciderflow.stages.train.watch import FailureWatch


def main(root: str, plan_json: str, mailbox: str, stage_pid: str) -> None:
    """A failure's message and a stop go back through the folder `mailbox`."""
    job, plan = Job(Workspace(Path(root))), Plan.model_validate_json(plan_json)
    stage, stop = psutil.Process(int(stage_pid)), Path(mailbox) / "stop"
    group = ProcessGroup.join(plan.device, sharded=job.params.hardware.strategy == "fsdp")
    keep_heap()
    print_bare_messages(logging.INFO if group.leads else logging.WARNING)
    watch = FailureWatch(Path(mailbox) / f"{group.rank}.txt")
    try:
        with disk_faults():
            train(job, plan, group, lambda: stop.exists() or not is_alive(stage))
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
