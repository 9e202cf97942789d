"""Choose the precision, the micro-batch and gradient checkpointing. The step's records stay as they are."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import product

from deciderflow.core.console import gib
from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import Plan
from deciderflow.models.decoder.planning.costs import peak_memory
from deciderflow.models.decoder.planning.job import PlannedJob
from deciderflow.models.machine import USABLE, Machine, training_precision

# Larger micro-batches run no faster.
MOST_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 32768}
# Below these a device idles, which costs more than the extra forward pass of checkpointing.
FEWEST_TOKENS = {"cpu": 256, "mps": 512, "cuda": 2048}
INSTALL_QLORA = "`pip install bitsandbytes`"


def fit(job: PlannedJob, machine: Machine) -> Plan:
    """The fastest plan for the memory that is free, or else for all of it. 4 bits come last: they change the model."""
    if job.hardware.qlora and not (machine.rented or find_spec("bitsandbytes")):
        raise UserError(f"hardware.qlora needs bitsandbytes. Run {INSTALL_QLORA}.")
    whole = _room(job, machine)
    free = min(whole, USABLE * machine.free_memory / _sharers(job, machine))
    tried = [job]
    if job.hardware.qlora is None and _may_pack(job) and find_spec("bitsandbytes"):
        tried.append(_with_hardware(job, qlora=True))
    for variant, memory in product(tried, (free, whole)):
        for plan in _plans(variant, machine):
            if peak_memory(job, plan, machine.fast_kernels) <= memory:
                return plan
    raise UserError(
        f"Training needs at least {gib(_least(job, machine))}, and {machine.devices[0].name} has {gib(whole)} to give. "
        f"What would fit: {'; or '.join(_remedies(job, machine))}."
    )


def _room(job: PlannedJob, machine: Machine) -> float:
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
                        precision=training_precision(hardware, machine, job.shape.weights),
                        micro_batch_tokens=budget,
                        gradient_checkpointing=checkpointing,
                        fast_path=job.fast_path,
                        qlora=bool(hardware.qlora),
                    )


def _least(job: PlannedJob, machine: Machine) -> int:
    return min(peak_memory(job, plan, machine.fast_kernels) for plan in _plans(job, machine))


def _remedies(job: PlannedJob, machine: Machine) -> Iterator[str]:
    """Only changes that are enough by themselves."""

    def fits(changed: PlannedJob) -> bool:
        return _least(changed, machine) <= _room(changed, machine)

    if fits(_with_hardware(job, micro_batch_tokens=None, gradient_checkpointing=None)):
        yield "null for `hardware.micro_batch_tokens` and `hardware.gradient_checkpointing`"
    if fits(replace(job, model=job.model.model_copy(update={"method": "lora"}))):
        yield "`model.method: lora`"
    if _may_pack(job) and fits(_with_hardware(job, qlora=True)):
        yield "`hardware.qlora: true`" if find_spec("bitsandbytes") else f"QLoRA, after {INSTALL_QLORA}"
    if (gpus := len(machine.devices)) * job.hardware.machines > 1 and fits(
        _with_hardware(job, strategy="fsdp", processes=gpus)
    ):
        yield f"`hardware.strategy: fsdp` with `hardware.processes: {gpus}`"
    shorter = (2**power for power in range(15, 5, -1) if 2**power < job.model.max_state_tokens)
    if limit := next((limit for limit in shorter if fits(_with_states_cut(job, limit))), None):
        yield f"`model.max_state_tokens: {limit}`"
    need = _least(job, machine)
    yield f"a base of under {job.shape.weights * _room(job, machine) / need / 1e6:,.0f}M weights, roughly"
    yield f"a device with {gib(need * _sharers(job, machine) / USABLE)}"


def _may_pack(job: PlannedJob) -> bool:
    return job.model.method == "lora" and job.hardware.strategy != "fsdp"


def _with_hardware(job: PlannedJob, **changes: object) -> PlannedJob:
    return replace(job, hardware=job.hardware.model_copy(update=changes))


def _with_states_cut(job: PlannedJob, limit: int) -> PlannedJob:
    saved = max(job.workload.longest_state - limit, 0)
    return replace(job, workload=replace(job.workload, longest_row=job.workload.longest_row - saved))
