"""Choose the precision, the micro-batch and gradient checkpointing. The step's records stay as they are."""

from collections.abc import Iterator
from dataclasses import replace

from deciderflow.core.errors import UserError
from deciderflow.core.planning.machine import USABLE, Machine
from deciderflow.core.planning.plan import Plan
from deciderflow.core.planning.precision import training_precision
from deciderflow.core.planning.units import gib
from deciderflow.models.decoder.planning.job import PlannedJob
from deciderflow.models.decoder.planning.memory import peak_memory

# Larger micro-batches run no faster.
MOST_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 32768}
# Below these a device idles, which costs more than the extra forward pass of checkpointing.
FEWEST_TOKENS = {"cpu": 256, "mps": 512, "cuda": 2048}


def fit(job: PlannedJob, machine: Machine) -> Plan:
    """The fastest plan for the memory that is free, or else for all of it."""
    training_precision(job.hardware, machine)
    whole = room(job, machine)
    for memory in (min(whole, USABLE * machine.free_memory / _sharers(job, machine)), whole):
        for plan in _plans(job, machine):
            if peak_memory(job, plan, machine.fast_kernels) <= memory:
                return plan
    raise UserError(
        f"Training needs at least {gib(_least(job, machine))}, and {machine.devices[0].name} has {gib(whole)} to give. "
        f"What would fit: {'; or '.join(_remedies(job, machine))}."
    )


def room(job: PlannedJob, machine: Machine) -> float:
    """The memory that one process may plan for."""
    used = machine.devices[: job.hardware.processes]
    return USABLE * min(device.memory for device in used) / _sharers(job, machine)


def _sharers(job: PlannedJob, machine: Machine) -> int:
    return 1 if machine.kind == "cuda" else job.hardware.processes


def _plans(job: PlannedJob, machine: Machine) -> Iterator[Plan]:
    """From the fastest to the smallest."""
    hardware = job.hardware
    # A record's rows share their state only while they are in one pass.
    shared = job.tokens.largest_record if job.fast_path else 0
    # Each pass computes a shared schema again, so it should be a small part of one.
    schema = job.workload.longest_row if job.fast_path and job.model.layout == "schema_first" else 0
    most = max(MOST_TOKENS[machine.kind], shared, min(4 * schema, 4 * MOST_TOKENS[machine.kind]))
    fewest = max(FEWEST_TOKENS[machine.kind], shared)
    smallest = min(job.workload.longest_row, FEWEST_TOKENS[machine.kind])
    for top, bottom in ((most, fewest), (fewest, smallest)):
        budgets = [top >> halvings for halvings in range(top.bit_length()) if top >> halvings > bottom] + [bottom]
        for checkpointing in (False, True):
            if hardware.gradient_checkpointing in (None, checkpointing):
                for budget in [hardware.micro_batch_tokens] if hardware.micro_batch_tokens else budgets:
                    yield Plan(
                        device=machine.kind,
                        device_name=machine.devices[0].name,
                        precision=training_precision(hardware, machine),
                        micro_batch_tokens=budget,
                        gradient_checkpointing=checkpointing,
                        fast_path=job.fast_path,
                    )


def _least(job: PlannedJob, machine: Machine) -> int:
    return min(peak_memory(job, plan, machine.fast_kernels) for plan in _plans(job, machine))


def _remedies(job: PlannedJob, machine: Machine) -> Iterator[str]:
    """Only changes that are enough by themselves."""

    def fits(changed: PlannedJob) -> bool:
        return _least(changed, machine) <= room(changed, machine)

    def with_hardware(**changes: object) -> PlannedJob:
        return replace(job, hardware=job.hardware.model_copy(update=changes))

    if fits(with_hardware(micro_batch_tokens=None, gradient_checkpointing=None)):
        yield "null for `hardware.micro_batch_tokens` and `hardware.gradient_checkpointing`"
    if fits(replace(job, model=job.model.model_copy(update={"method": "lora"}))):
        yield "`model.method: lora`"
    if (gpus := len(machine.devices)) * job.hardware.machines > 1 and fits(
        with_hardware(strategy="fsdp", processes=gpus)
    ):
        yield f"`hardware.strategy: fsdp` with `hardware.processes: {gpus}`"
    shorter = (2**power for power in range(15, 5, -1) if 2**power < job.model.max_state_tokens)
    if limit := next((limit for limit in shorter if fits(_with_states_cut(job, limit))), None):
        yield f"`model.max_state_tokens: {limit}`"
    need = _least(job, machine)
    yield f"a base of under {job.shape.weights * room(job, machine) / need / 1e6:,.0f}M weights, roughly"
    yield f"a device with {gib(need * _sharers(job, machine) / USABLE)}"


def _with_states_cut(job: PlannedJob, limit: int) -> PlannedJob:
    saved = max(job.workload.longest_state - limit, 0)
    return replace(job, workload=replace(job.workload, longest_row=job.workload.longest_row - saved))
