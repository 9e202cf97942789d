"""A training, as far as its cost goes."""

from dataclasses import dataclass
from pathlib import Path

from deciderflow.core.data.questions import Layout
from deciderflow.core.errors import UserError
from deciderflow.core.params.hardware import HardwareParams
from deciderflow.core.params.model import ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.prompts import MAX_OPTIONS, Conventions, PromptBuilder
from deciderflow.models.decoder.loading import load_tokenizer
from deciderflow.models.decoder.network.families import TREE_FAMILIES
from deciderflow.models.decoder.planning.shape import REMEDY, Shape, read_shape
from deciderflow.models.decoder.planning.workload import Tokens, Workload, measure_workload
from deciderflow.models.decoder.training.lessons import planned_records
from deciderflow.models.interface import TrainingSetup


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


def planned_job(setup: TrainingSetup, layout: Layout) -> PlannedJob:
    folder = setup.base_folder(weights=False)
    shape = read_shape(folder, setup.model.pooling_depth)
    builder = _builder(folder, setup.conventions.model_copy(update={"layout": layout}))
    return PlannedJob(
        shape, measure_workload(builder, planned_records(setup), setup.train), setup.model, setup.train, setup.hardware
    )


def _builder(folder: Path, conventions: Conventions) -> PromptBuilder:
    try:
        return PromptBuilder(load_tokenizer(folder), conventions)
    except AssertionError:  # decider-ai's way to refuse a tokenizer
        raise UserError(
            f"model.base: decider-ai needs {MAX_OPTIONS} option letters that are one token each, "
            f"and this tokenizer has fewer. {REMEDY}"
        ) from None
    except (OSError, ValueError) as problem:
        raise UserError(f"model.base: its tokenizer cannot be used ({problem}). {REMEDY}") from None
