"""Plan again for the hardware at hand, then train in this process or under torchrun."""

import logging

from deciderflow.core.model.devices import best_device
from deciderflow.core.model.loading import load_tokenizer
from deciderflow.core.planning import make_plan
from deciderflow.core.prompts import Encoder
from deciderflow.core.records import open_split
from deciderflow.core.workspace import Workspace
from deciderflow.stages.train.job import Job
from deciderflow.stages.train.launch import launch
from deciderflow.stages.train.session import train
from deciderflow.stages.train.team import Team

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    job = Job(workspace)
    inputs, hardware = job.inputs, job.params.hardware
    base = inputs.base.folder(workspace.root)
    encoder = Encoder(load_tokenizer(base), inputs.conventions)
    plan = make_plan(base, encoder, open_split(workspace, "train"), inputs.model, inputs.train, hardware)
    if hardware.processes * hardware.machines > 1:
        launch(job, plan)
    else:
        train(job, plan, Team(best_device(plan.device)))
