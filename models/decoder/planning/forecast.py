"""A plan for a machine, with its costs and advice."""

from dataclasses import replace
from typing import get_args

from deciderflow.core.data.questions import Layout
from deciderflow.core.data.records import fixed_questions
from deciderflow.core.findings import Finding
from deciderflow.core.params import Params
from deciderflow.core.params.given import is_chosen
from deciderflow.core.planning.machine import Machine
from deciderflow.models.decoder.planning import advice
from deciderflow.models.decoder.planning.costs import disk_bytes, training_seconds
from deciderflow.models.decoder.planning.fitting import fit
from deciderflow.models.decoder.planning.job import planned_job
from deciderflow.models.decoder.planning.memory import peak_memory
from deciderflow.models.decoder.planning.plan_file import DecoderForecast, LayoutCost
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import TrainingSetup


def forecast_training(setup: TrainingSetup, machine: Machine, free_disk: int) -> tuple[DecoderForecast, list[Finding]]:
    downloaded = not machine.rented and ModelFolder(setup.base_folder(weights=False)).has_weights
    jobs = {layout: planned_job(setup, layout) for layout in get_args(Layout)}
    job = jobs[setup.model.layout]
    plan = fit(job, machine)
    keep = Params.read(setup.workspace.resolved_params).checkpoints.keep
    forecast = DecoderForecast(
        machine=machine,
        plan=plan,
        weights=job.shape.weights,
        trained_weights=job.trained_weights,
        steps=job.workload.steps,
        longest_row=job.workload.longest_row,
        plain_tokens=round(job.workload.plain.per_step * job.workload.full_steps),
        layout=setup.model.layout,
        layouts={
            layout: LayoutCost(
                tokens=round(each.tokens.per_step * each.workload.full_steps),
                seconds=training_seconds(each, plan, machine),
            )
            for layout, each in jobs.items()
        },
        peak_memory=peak_memory(job, plan, machine.fast_kernels),
        disk=disk_bytes(job, keep, downloaded),
        free_disk=free_disk,
    )
    with_lora = replace(job, model=job.model.model_copy(update={"method": "lora"}))
    return forecast, [
        *advice.about_hardware(job, forecast),
        *advice.about_disk(job, forecast, sum(disk_bytes(with_lora, keep, downloaded).values())),
        *advice.about_work(
            job,
            forecast,
            raw_base=setup.base.decider_config is None,
            steps_chosen=any(
                is_chosen(setup.workspace, f"train.{key}") for key in ("batch_size", "epochs", "accumulation")
            ),
            fixed_questions=fixed_questions(setup.workspace).complete,
        ),
    ]
