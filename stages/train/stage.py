"""Plan again for the hardware at hand, then train in this process or under torchrun."""

from deciderflow.core.model.devices import best_device
from deciderflow.core.planning import make_plan
from deciderflow.core.records import open_split
from deciderflow.core.workspace import Workspace
from deciderflow.stages.train.job import Job
from deciderflow.stages.train.launch import launch
from deciderflow.stages.train.session import train
from deciderflow.stages.train.team import Team


def run(workspace: Workspace) -> None:
    job = Job(workspace)
    hardware = job.params.hardware
    plan = make_plan(job.base, job.encoder, open_split(workspace, "train"), job.model, job.inputs.train, hardware)
    if hardware.processes * hardware.machines > 1:
        launch(job, plan)
    else:
        train(job, plan, Team(best_device(plan.device)))
