"""A decoder's out/plan.json: a plan for a machine, with its costs and advice."""

from collections.abc import Iterator
from dataclasses import replace

from deciderflow.core.console import duration, gib
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.findings import Finding, error, recommendation, warning
from deciderflow.core.formats.training import Plan
from deciderflow.core.params import Params
from deciderflow.core.params.given import is_chosen
from deciderflow.core.params.sections import TO_ENCODER
from deciderflow.core.questions import Layout
from deciderflow.data.records import fixed_questions
from deciderflow.models.decoder.planning.costs import disk_bytes, peak_memory, training_seconds
from deciderflow.models.decoder.planning.job import PlannedJob, planned_jobs
from deciderflow.models.decoder.planning.plans import fit
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.machine import Machine, why_no_cuda, why_no_fast_kernels

FEW_STEPS = 30
LONG_ON_A_CPU = 4 * 3600
WORTHWHILE_SAVING = 4


class LayoutCost(Frozen):
    tokens: int  # computed in the whole training
    seconds: float


class DecoderForecast(StoredFile):
    machine: Machine
    plan: Plan
    weights: int
    trained_weights: int
    steps: int
    longest_row: int
    plain_tokens: int  # in the whole training, before any sharing
    layout: Layout
    layouts: dict[Layout, LayoutCost]
    peak_memory: int  # of each process
    disk: dict[str, int]
    free_disk: int

    @property
    def seconds(self) -> float:
        return self.layouts[self.layout].seconds

    def describe(self) -> str:
        plan = self.plan
        lines = self.machine.describe()
        lines += [
            f"Model: {self.weights:,} weights, with {self.trained_weights:,} to train",
            f"Plan: {plan.precision}{' over a 4-bit base' * plan.qlora}, "
            f"up to {plan.micro_batch_tokens:,} tokens a pass, "
            f"{'with' if plan.gradient_checkpointing else 'no'} gradient checkpointing, "
            f"{'shared prefixes computed once' if plan.fast_path else 'plain padded rows'}",
            f"Memory: about {gib(self.peak_memory)} at the peak",
            f"Disk: about {gib(sum(self.disk.values()))} of {gib(self.free_disk)} free "
            f"({', '.join(f'{name} {gib(size)}' for name, size in self.disk.items() if size)})",
            f"Work: {self.steps:,} steps, {self.plain_tokens:,} tokens as plain rows, "
            f"{self.longest_row:,} in the longest row",
        ]
        lines += [
            f"  {layout}{' (chosen)' * (layout == self.layout)}: {cost.tokens:,} tokens to compute, "
            f"roughly {duration(cost.seconds)}"
            for layout, cost in self.layouts.items()
        ]
        return "\n".join(lines)


def forecast_training(setup: TrainingSetup, machine: Machine, free_disk: int) -> tuple[DecoderForecast, list[Finding]]:
    downloaded = not machine.rented and ModelFolder(setup.base_folder(weights=False)).has_weights
    jobs = planned_jobs(setup)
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
                tokens=round(variant.tokens.per_step * variant.workload.full_steps),
                seconds=training_seconds(variant, plan, machine),
            )
            for layout, variant in jobs.items()
        },
        peak_memory=peak_memory(job, plan, machine.fast_kernels),
        disk=disk_bytes(job, keep, downloaded),
        free_disk=free_disk,
    )
    with_lora = replace(job, model=job.model.model_copy(update={"method": "lora"}))
    return forecast, [
        *_about_hardware(job, forecast),
        *_about_disk(job, forecast, sum(disk_bytes(with_lora, keep, downloaded).values())),
        *_about_work(job, forecast, setup),
    ]


def _about_hardware(job: PlannedJob, forecast: DecoderForecast) -> Iterator[Finding]:
    machine, hardware, seconds = forecast.machine, job.hardware, forecast.seconds
    if hardware.device == "auto" and machine.kind == "cpu":
        yield warning(f"Training on the CPU, since {why_no_cuda()}. `hardware.device: cpu` makes that your choice.")
    if hardware.device == "auto" and machine.kind == "cpu" and hardware.processes > 1:
        yield warning(f"hardware.processes: {hardware.processes} processes and no GPU. They share the CPU: use 1.")
    if machine.kind == "cpu" and seconds > LONG_ON_A_CPU:
        records = max(1, round(job.workload.records * 3600 / seconds))
        yield recommendation(
            f"This takes {duration(seconds)}. Use a GPU, or `train.max_records: {records}` for an hour."
        )
    if machine.kind == "cuda" and job.shape.hybrid and not machine.fast_kernels:
        remedy = None if machine.rented else why_no_fast_kernels(device.capability for device in machine.devices)
        yield warning(
            f"This hybrid model is slow on CUDA without the flash-linear-attention kernels. {remedy or 'Install them'}."
        )
    if forecast.plan.qlora and hardware.qlora is None:
        yield warning("The base fits only in 4 bits (QLoRA), which may cost some accuracy. A smaller one would not.")
    if machine.kind == "cuda" and len(machine.devices) > hardware.processes:
        yield recommendation(f"Some GPUs would idle. Use `hardware.processes: {len(machine.devices)}`.")
    if forecast.peak_memory > machine.free_memory:
        yield warning(f"Only {gib(machine.free_memory)} of memory is free now. Stop other programs before training.")
    if hardware.fast_path and not job.fast_path:
        yield warning(f"The fast path is not proven on {job.shape.family} models, so training uses plain padded rows.")


def _about_disk(job: PlannedJob, forecast: DecoderForecast, need_with_lora: int) -> Iterator[Finding]:
    need, free = sum(forecast.disk.values()), forecast.free_disk
    if need > free:
        lora = "`model.method: lora`; or " if need_with_lora <= free else ""
        yield error(
            f"The run needs about {gib(need)} of disk, and {gib(free)} is free. What would fit: {lora}a base of under "
            f"{job.shape.weights * free / need / 1e6:,.0f}M weights; or {gib(need - free)} more."
        )


def _about_work(job: PlannedJob, forecast: DecoderForecast, setup: TrainingSetup) -> Iterator[Finding]:
    train, steps, raw_base = job.train, forecast.steps, setup.base.decider_config is None
    steps_chosen = any(is_chosen(setup.workspace, f"train.{key}") for key in ("batch_size", "epochs", "accumulation"))
    if steps and train.warmup_steps and train.warmup_steps >= steps:
        yield warning(
            f"train.warmup_steps: the warm-up of {train.warmup_steps} outlasts the run's {steps} steps, "
            f"so the rate never reaches its peak. Use {steps // 10}."
        )
    if 0 < steps < FEW_STEPS and steps_chosen:
        size = int(job.workload.records * train.epochs / FEW_STEPS / train.accumulation)
        change = (
            f"`train.batch_size: {size}`" if size >= 4 else f"`train.epochs: {train.epochs * FEW_STEPS / steps:.0f}`"
        )
        yield recommendation(f"The run has only {steps} step{'s' * (steps > 1)}. Use {change}.")
    if job.shape.context and forecast.longest_row > job.shape.context:
        limit = job.workload.longest_state - (forecast.longest_row - job.shape.context)
        remedy = f"Use `model.max_state_tokens: {limit}`" if limit >= 8 else "Shorten the questions"
        yield warning(
            f"The longest row has {forecast.longest_row} tokens, and the base reads {job.shape.context}. {remedy}."
        )
    if raw_base and fixed_questions(setup.workspace).complete and not train.teacher:
        yield recommendation(
            "The questions are fixed and the base is raw, so an encoder is likely to be as accurate, and far quicker. "
            f"To use one, {TO_ENCODER}."
        )
    tokens = {layout: cost.tokens for layout, cost in forecast.layouts.items()}
    if (
        raw_base
        and forecast.layout == "state_first"
        and tokens["state_first"] > WORTHWHILE_SAVING * tokens["schema_first"]
    ):
        yield recommendation(
            f"`model.layout: schema_first` computes {tokens['state_first'] / tokens['schema_first']:.0f} times fewer "
            "tokens. Fewer of decider-ai's calls serve such a model."
        )
