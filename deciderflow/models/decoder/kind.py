"""The decoder's side of the interface."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.console import with_progress
from deciderflow.core.findings import Finding
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import Lineage, Plan, TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.models.decoder import settings, stock_calls
from deciderflow.models.folder import GGUF_FILE, ModelFolder
from deciderflow.models.interface import Forecast, TrainingSetup
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Logits

if TYPE_CHECKING:
    from deciderflow.models.machine import Machine
    from deciderflow.models.training import Trainee

DEFAULTS = settings.DEFAULTS
FORMAT = "gguf"
advise = settings.advise
starting_points = settings.starting_points
propose = settings.propose
rough_seconds = settings.rough_seconds
serving_calls = stock_calls.stock_calls


def forecast_run(setup: TrainingSetup, machine: "Machine", disk: int) -> tuple[Forecast, list[Finding]]:
    from deciderflow.models.decoder.planning.forecast import forecast_training

    return forecast_training(setup, machine, disk)


def make_plan(setup: TrainingSetup) -> Plan:
    from deciderflow.models.decoder.planning.job import planned_job
    from deciderflow.models.decoder.planning.plans import fit
    from deciderflow.models.machine import detect_machine

    return fit(planned_job(setup, setup.conventions.layout), detect_machine(setup.hardware.device))


def make_trainee(setup: TrainingSetup, plan: Plan) -> "Trainee":
    from deciderflow.models.decoder.training.lessons import training_records
    from deciderflow.models.decoder.training.trainee import load_trainee

    records = training_records(setup, plan.device)
    return load_trainee(setup.base_folder(), setup.conventions, records, setup.model, setup.train, plan)


def finish_training(setup: TrainingSetup, plan: Plan, weights: Path | None, folder: Path) -> list[Logits]:
    """A decoder is whole after its last step."""
    return []


def write_weights(workspace: Workspace, folder: Path) -> None:
    from deciderflow.models.decoder.writing import write_merged

    write_merged(workspace, folder)


def held_out_logits(workspace: Workspace, folder: ModelFolder, device: str) -> list[Logits]:
    from deciderflow.models.decoder.scoring import DecoderScorer

    asked = [
        (record.state, each.question) for record in open_split(workspace, "validation") for each in record.decisions
    ]
    return list(with_progress(DecoderScorer(folder, device).logits(asked), len(asked), "Scoring the validation set"))


def open_scorer(
    folder: ModelFolder, device: str, workspace: Workspace | None = None, thresholds: Thresholds | None = None
) -> Scorer:
    from deciderflow.models.decoder.gguf import GgufScorer
    from deciderflow.models.decoder.scoring import DecoderScorer
    from deciderflow.models.sentences.guard import GUARD_FOLDER, open_guard

    scorer = (DecoderScorer if folder.has_weights else GgufScorer)(folder, device, thresholds=thresholds)
    if (folder.path / GUARD_FOLDER).is_dir():
        scorer.guard = open_guard(folder.path / GUARD_FOLDER, device, workspace)
    return scorer


def open_untuned(workspace: Workspace, device: str) -> Scorer:
    from deciderflow.models.decoder.scoring import DecoderScorer

    run = TrainingRun.of(workspace.train)
    return DecoderScorer(ModelFolder(run.base.folder(workspace.root)), device, run.conventions)


def convert(folder: ModelFolder, target: Path, *, quantize: bool) -> None:
    from deciderflow.models.decoder.gguf import require_runtime, write_gguf
    from deciderflow.models.decoder.loading import load_tokenizer
    from deciderflow.models.sentences.guard import GUARD_FOLDER

    require_runtime()
    write_gguf(folder, target / GGUF_FILE, quantize=quantize)
    load_tokenizer(folder.path).save_pretrained(target)
    shutil.copyfile(folder.path / "config.json", target / "config.json")
    if (folder.path / GUARD_FOLDER).is_dir():
        shutil.copytree(folder.path / GUARD_FOLDER, target / GUARD_FOLDER, copy_function=shutil.copyfile)


def describe_training(lineage: Lineage) -> dict[str, str]:
    train, conventions = lineage.train, lineage.conventions
    taught = ", taught by a frozen encoder" * bool(train.teacher)
    return {
        "Method": f"{lineage.model.method}, with epochs {train.epochs:g}, learning rate {train.lr:g} "
        f"and seed {train.seed}{taught}",
        "Layout": f"{conventions.layout}, with states cut at {conventions.max_state_tokens} tokens",
    }
