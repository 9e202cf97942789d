"""The encoder's side of the interface."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.findings import Finding
from deciderflow.core.formats.calibration import read_logits
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import FITTED, Lineage, Plan, TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import learnt_records, open_unlabelled
from deciderflow.data.records import fixed_questions
from deciderflow.data.tables.schema import learn_schema
from deciderflow.models.encoder import settings
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Forecast, Serving, TrainingSetup
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Logits

if TYPE_CHECKING:
    from deciderflow.models.machine import Machine
    from deciderflow.models.network import Trainee

DEFAULTS = settings.DEFAULTS
FORMAT = "onnx"
advise = settings.advise
starting_points = settings.starting_points
propose = settings.propose
rough_seconds = settings.rough_seconds


def forecast_run(setup: TrainingSetup, machine: "Machine", disk: int) -> tuple[Forecast, list[Finding]]:
    from deciderflow.models.encoder.planning import forecast_training

    return forecast_training(setup, machine, disk)


def make_trainee(setup: TrainingSetup, plan: Plan) -> "Trainee":
    import torch

    from deciderflow.models.encoder.few_labels import with_pool
    from deciderflow.models.encoder.tuning import encoder_trainee, load_network

    torch.manual_seed(setup.train.seed)  # for any weight that the base lacks
    questions = fixed_questions(setup.workspace).questions
    network = load_network(setup.base, setup.base_folder(), setup.model.max_state_tokens, questions)
    schema = learn_schema(with_pool(learnt_records(setup.workspace), open_unlabelled(setup.workspace)))
    return encoder_trainee(network, questions, setup.records, setup.train, schema)


def finish_training(setup: TrainingSetup, plan: Plan, weights: Path | None, folder: Path) -> list[Logits]:
    from deciderflow.models.encoder.writing import fit_model

    return fit_model(setup, plan, weights, folder)


def fitted_choices(folder: Path) -> dict[str, dict[str, float]]:
    from deciderflow.models.encoder.heads import MIXTURES_FILE, Mixtures

    return {name: head.mixture for name, head in Mixtures.read(folder / MIXTURES_FILE).heads.items()}


def write_model(workspace: Workspace, folder: ModelFolder, device: str) -> list[Logits]:
    from deciderflow.models.encoder import writing

    writing.write_model(workspace, folder.path)
    return read_logits(workspace.train / FITTED / writing.HELD_OUT_FILE)


def open_scorer(
    folder: ModelFolder, device: str, workspace: Workspace | None = None, thresholds: Thresholds | None = None
) -> Scorer:
    """Its files alone decide its precision, on every device."""
    from deciderflow.models.encoder.scoring import EncoderScorer

    return EncoderScorer.open(folder, device, workspace)


def open_untuned(workspace: Workspace, device: str) -> Scorer:
    from deciderflow.models.encoder.scoring import NameScorer
    from deciderflow.models.sentences.embedder import base_embedder

    run = TrainingRun.of(workspace.train)
    return NameScorer(base_embedder(workspace, run.base, run.model.max_state_tokens, device))


def convert(folder: ModelFolder, target: Path, *, quantize: bool) -> None:
    from deciderflow.models.encoder.heads import copy_heads
    from deciderflow.models.sentences.onnx_conversion import convert_encoder

    convert_encoder(folder.path, target, quantize=quantize)
    copy_heads(folder.path, target)


def serving_calls(folder: ModelFolder, shown_as: str) -> Serving:
    opening = f"model = load({json.dumps(shown_as, ensure_ascii=False)})"
    return Serving(
        "\n".join(["from deciderflow.api import load", opening, "answers = model.predict([state])[0]"]), None, []
    )


def describe_training(lineage: Lineage) -> dict[str, str]:
    train = lineage.train
    tuned = f"a tuned encoder, with epochs {train.epochs:g}, learning rate {train.lr:g} and seed {train.seed}"
    return {
        "Method": "a frozen encoder" if lineage.model.method == "frozen" else tuned,
        "States": f"read up to {lineage.model.max_state_tokens} tokens",
    }
