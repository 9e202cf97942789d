"""The hardware, and a plan that fits it."""

import logging
import shutil

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.findings import announce, verdict
from deciderflow.core.formats.inputs import CheckGpuInput
from deciderflow.core.params.sections import TO_ENCODER
from deciderflow.core.workspace import Workspace
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS
from deciderflow.models.machine import Machine, detect_machine
from deciderflow.training.hardware_check import about_test_set, other_kinds, try_a_step

log = logging.getLogger(__name__)


def run(workspace: Workspace, machine: Machine | None = None, free_disk: int | None = None) -> None:
    """`machine` and `free_disk` stand in for this machine's."""
    inputs = CheckGpuInput.read(workspace.inputs("check_gpu"))
    machine = machine or detect_machine(inputs.hardware.device)
    disk = shutil.disk_usage(workspace.root).free if free_disk is None else free_disk
    setup = TrainingSetup.of(workspace, inputs, inputs.hardware)
    if setup.model.descends and not setup.records:
        raise UserError(f"No training row has a label, and only a frozen encoder needs none. To use one, {TO_ENCODER}.")
    forecast, findings = KINDS[inputs.model.kind].forecast_run(setup, machine, disk)
    if machine.kind != "cpu" and not machine.rented and verdict(findings) != "cannot run":
        try_a_step(setup, forecast.plan)
    log.info("%s", "\n".join([forecast.describe(), *other_kinds(setup, machine)]))
    announce(log, [*findings, *about_test_set(workspace)])
    forecast.write(workspace.out / "plan.json")
    # Always the same bytes: train waits for the check, and other hardware does not make it stale.
    write_text(workspace.out / "hardware_checked", "The plan is in plan.json.\n")
