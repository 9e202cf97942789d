"""Plan again for the hardware at hand, then train in this process or under torchrun."""

from deciderflow.core.workspace import Workspace
from deciderflow.models.devices import best_device
from deciderflow.models.distributed import ProcessGroup
from deciderflow.training.job import Job
from deciderflow.training.session import train
from deciderflow.training.torchrun import launch


def run(workspace: Workspace) -> None:
    job = Job(workspace)
    hardware = job.params.hardware
    plan = job.plan()
    if hardware.processes * hardware.machines > 1 and job.setup.model.descends:
        launch(job, plan)
    else:
        train(job, plan, ProcessGroup(best_device(plan.device)))
