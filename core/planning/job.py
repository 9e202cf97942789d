"""A training, as far as its cost goes."""

from dataclasses import dataclass

from deciderflow.core.model.families import TREE_FAMILIES
from deciderflow.core.params.hardware import HardwareParams
from deciderflow.core.params.model import ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.planning.shape import Shape
from deciderflow.core.planning.workload import Tokens, Workload


@dataclass(frozen=True)
class PlannedJob:
    shape: Shape
    workload: Workload
    model: ModelParams
    train: TrainParams
    hardware: HardwareParams

    @property
    def fast_path(self) -> bool:
        return self.hardware.fast_path and self.shape.family in TREE_FAMILIES

    @property
    def tokens(self) -> Tokens:
        return self.workload.distinct if self.fast_path else self.workload.plain

    @property
    def processes(self) -> int:
        return self.hardware.processes * self.hardware.machines

    @property
    def trained_weights(self) -> int:
        if self.model.method == "full":
            return self.shape.weights
        return self.model.lora_rank * sum(layer.inputs + layer.outputs for layer in self.shape.layers)

    @property
    def optimizer_bytes(self) -> int:
        return self.trained_weights * (4 if self.train.optimizer == "sgd" else 8)
