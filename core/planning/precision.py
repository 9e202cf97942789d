"""The precision that a machine trains in."""

from collections.abc import Iterator

from deciderflow.core.findings import Finding, error, refuse_errors
from deciderflow.core.params.hardware import HardwareParams
from deciderflow.core.planning.machine import Machine
from deciderflow.core.planning.plan import Precision


def training_precision(hardware: HardwareParams, machine: Machine) -> Precision:
    """Raises UserError for hardware settings that this machine cannot follow."""
    refuse_errors(_mismatches(hardware, machine))
    if hardware.precision != "auto":
        return hardware.precision
    return "float32" if machine.kind != "cuda" else "bfloat16" if _has_bfloat16(hardware, machine) else "float16"


def _has_bfloat16(hardware: HardwareParams, machine: Machine) -> bool:
    return all((device.capability or (0, 0)) >= (8, 0) for device in machine.devices[: hardware.processes])


def _mismatches(hardware: HardwareParams, machine: Machine) -> Iterator[Finding]:
    name, count = machine.devices[0].name, len(machine.devices)
    if machine.kind != "cuda" and hardware.precision not in ("auto", "float32"):
        yield error(f"hardware.precision: {name} trains in float32 only. Use `auto`.")
    elif hardware.precision == "bfloat16" and not _has_bfloat16(hardware, machine):
        yield error(f"hardware.precision: {name} lacks bfloat16. Use `float16` or `auto`.")
    if machine.kind != "cpu" and hardware.processes > count:
        yield error(f"hardware.processes: {hardware.processes} processes need as many GPUs. Set it to {count}.")
