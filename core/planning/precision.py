"""The precision that a machine trains in."""

from collections.abc import Iterator

from deciderflow.core.findings import Finding, error, refuse_errors
from deciderflow.core.params.hardware import LACKED_PRECISIONS, HardwareParams
from deciderflow.core.planning.cpu import LEAST_WEIGHTS
from deciderflow.core.planning.machine import Machine
from deciderflow.core.planning.plan import Precision


def training_precision(hardware: HardwareParams, machine: Machine, weights: int) -> Precision:
    """Raises UserError for hardware settings that this machine cannot follow."""
    refuse_errors(_mismatches(hardware, machine))
    if hardware.precision != "auto":
        return hardware.precision
    if machine.kind == "cuda":
        return "bfloat16" if _has_bfloat16(hardware, machine) else "float16"
    return "bfloat16" if machine.fast_bfloat16 and hardware.cpu_bfloat16 and weights >= LEAST_WEIGHTS else "float32"


def _has_bfloat16(hardware: HardwareParams, machine: Machine) -> bool:
    return all((device.capability or (0, 0)) >= (8, 0) for device in machine.devices[: hardware.processes])


def _mismatches(hardware: HardwareParams, machine: Machine) -> Iterator[Finding]:
    name, count = machine.devices[0].name, len(machine.devices)
    if hardware.precision in LACKED_PRECISIONS.get(machine.kind, ()):
        yield error(f"hardware.precision: {name} cannot train in {hardware.precision}. Use `auto`.")
    elif (machine.kind, hardware.precision) == ("cuda", "bfloat16") and not _has_bfloat16(hardware, machine):
        yield error(f"hardware.precision: {name} lacks bfloat16. Use `float16` or `auto`.")
    if machine.kind != "cpu" and hardware.processes > count:
        yield error(f"hardware.processes: {hardware.processes} processes need as many GPUs. Set it to {count}.")
