"""The hardware, and a plan that fits it."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.findings import announce
from deciderflow.core.inputs import CheckGpuInput
from deciderflow.core.model.loading import load_tokenizer
from deciderflow.core.params import Params
from deciderflow.core.planning.fitting import fit
from deciderflow.core.planning.job import PlannedJob
from deciderflow.core.planning.machine import Machine, detect_machine
from deciderflow.core.planning.memory import peak_memory
from deciderflow.core.planning.shape import REMEDY, read_shape
from deciderflow.core.planning.workload import measure_workload
from deciderflow.core.prompts import MAX_OPTIONS, Conventions, Encoder
from deciderflow.core.questions import Layout
from deciderflow.core.records import fixed_questions, open_split
from deciderflow.core.workspace import Workspace
from deciderflow.stages.check_gpu import advice
from deciderflow.stages.check_gpu.costs import disk_bytes, training_seconds
from deciderflow.stages.check_gpu.forecast import Forecast, LayoutCost

log = logging.getLogger(__name__)


def run(workspace: Workspace, machine: Machine | None = None, free_disk: int | None = None) -> None:
    """`machine` and `free_disk` stand in for this machine's."""
    inputs = CheckGpuInput.read(workspace.inputs("check_gpu"))
    folder = inputs.base.folder(workspace.root, weights=False)
    downloaded = machine is None and any(folder.glob("*.safetensors"))
    machine = machine or detect_machine(inputs.hardware.device)
    jobs = _job_by_layout(workspace, inputs, folder)
    job = jobs[inputs.model.layout]
    plan = fit(job, machine)
    keep = Params.read(workspace.resolved_params).checkpoints.keep
    forecast = Forecast(
        machine=machine,
        plan=plan,
        weights=job.shape.weights,
        trained_weights=job.trained_weights,
        steps=job.workload.steps,
        longest_row=job.workload.longest_row,
        plain_tokens=round(job.workload.plain.per_step * job.workload.full_steps),
        layout=inputs.model.layout,
        layouts={
            layout: LayoutCost(
                tokens=round(each.tokens.per_step * each.workload.full_steps),
                seconds=training_seconds(each, plan, machine),
            )
            for layout, each in jobs.items()
        },
        peak_memory=peak_memory(job, plan, machine.fast_kernels),
        disk=disk_bytes(job, plan, keep, downloaded),
        free_disk=shutil.disk_usage(workspace.root).free if free_disk is None else free_disk,
    )
    log.info("%s", forecast.describe())
    with_lora = replace(job, model=job.model.model_copy(update={"method": "lora"}))
    findings = [
        *advice.about_hardware(job, forecast),
        *advice.about_disk(job, forecast, sum(disk_bytes(with_lora, plan, keep, downloaded).values())),
        *advice.about_work(job, forecast, raw_base=inputs.base.decider_config is None),
    ]
    announce(log, findings)
    forecast.write(workspace.out / "plan.json")
    # Always the same bytes: train waits for the check, and other hardware does not make it stale.
    write_text(workspace.out / "hardware_checked", "The plan is in plan.json.\n")


def _job_by_layout(workspace: Workspace, inputs: CheckGpuInput, folder: Path) -> dict[Layout, PlannedJob]:
    model = inputs.model.as_trained(inputs.train, fixed_questions=fixed_questions(workspace).complete)
    shape, records = read_shape(folder, model.pooling_depth), open_split(workspace, "train")
    encoder = _encoder(folder, inputs.conventions)
    jobs = {}
    for layout in get_args(Layout):
        laid_out = Encoder(encoder.tokenizer, inputs.conventions.model_copy(update={"layout": layout}))
        workload = measure_workload(laid_out, records, inputs.train)
        jobs[layout] = PlannedJob(shape, workload, model, inputs.train, inputs.hardware)
    return jobs


def _encoder(folder: Path, conventions: Conventions) -> Encoder:
    try:
        return Encoder(load_tokenizer(folder), conventions)
    except AssertionError:  # decider-ai's way to refuse a tokenizer
        raise UserError(
            f"model.base: decider-ai needs {MAX_OPTIONS} option letters that are one token each, "
            f"and this tokenizer has fewer. {REMEDY}"
        ) from None
    except (OSError, ValueError) as problem:
        raise UserError(f"model.base: its tokenizer cannot be used ({problem}). {REMEDY}") from None
