"""Fit a training to the hardware, from the base's configuration and the data's lengths. No weights are loaded."""

from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.params.hardware import HardwareParams
from deciderflow.core.params.model import ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.plan import Plan
from deciderflow.core.planning.fitting import fit
from deciderflow.core.planning.job import PlannedJob
from deciderflow.core.planning.machine import detect_machine
from deciderflow.core.planning.shape import read_shape
from deciderflow.core.planning.workload import measure_workload
from deciderflow.core.prompts import Encoder
from deciderflow.core.records import Record


def make_plan(
    base_folder: Path,
    encoder: Encoder,
    records: Sequence[Record],
    model: ModelParams,
    train: TrainParams,
    hardware: HardwareParams,
) -> Plan:
    """Raises UserError where this machine cannot do the training."""
    machine = detect_machine(hardware.device)
    shape = read_shape(base_folder, model.pooling_depth)
    return fit(PlannedJob(shape, measure_workload(encoder, records, train), model, train, hardware), machine)
