"""The decoder's side of the interface."""

from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.artifacts.training import TrainingRun
from deciderflow.core.findings import Finding
from deciderflow.core.planning.plan import Plan
from deciderflow.core.workspace import Workspace
from deciderflow.models.decoder import serving, settings
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Forecast, Scorer, TrainingSetup

if TYPE_CHECKING:
    from deciderflow.core.planning.machine import Machine
    from deciderflow.models.training import Trainee

DEFAULTS = settings.DEFAULTS
advise = settings.advise
serving_calls = serving.stock_calls


def forecast_run(setup: TrainingSetup, machine: "Machine", disk: int) -> tuple[Forecast, list[Finding]]:
    from deciderflow.models.decoder.planning.forecast import forecast_training

    return forecast_training(setup, machine, disk)


def make_plan(setup: TrainingSetup) -> Plan:
    from deciderflow.core.planning.machine import detect_machine
    from deciderflow.models.decoder.planning.fitting import fit
    from deciderflow.models.decoder.planning.job import planned_job

    return fit(planned_job(setup, setup.conventions.layout), detect_machine(setup.hardware.device))


def make_trainee(setup: TrainingSetup, plan: Plan) -> "Trainee":
    from deciderflow.models.decoder.training.trainee import load_trainee

    return load_trainee(setup.base_folder(), setup.conventions, setup.records, setup.model, setup.train, plan)


def write_weights(workspace: Workspace, folder: Path) -> None:
    from deciderflow.models.decoder.writing import write_merged

    write_merged(workspace, folder)


def open_scorer(folder: ModelFolder, device: str) -> Scorer:
    from deciderflow.models.decoder.scoring import DecoderScorer

    return DecoderScorer(folder, device)


def open_untuned(workspace: Workspace, device: str) -> Scorer:
    from deciderflow.models.decoder.scoring import DecoderScorer

    run = TrainingRun.of(workspace.train)
    return DecoderScorer(ModelFolder(run.base.folder(workspace.root)), device, run.conventions)
