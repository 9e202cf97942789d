"""Fit the temperatures on the validation set, and build the folder that decider-ai loads."""

import json
import logging
from pathlib import Path

from deciderflow.core.calibration_record import CALIBRATION_FILE, LOGITS_FILE, write_logits
from deciderflow.core.files import building, write_text
from deciderflow.core.inputs import CalibrateInput
from deciderflow.core.model.scoring import Scorer
from deciderflow.core.model_card import render_card
from deciderflow.core.params import Params
from deciderflow.core.progress import with_progress
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.records import fixed_questions, open_split
from deciderflow.core.serving import QUESTIONS_FILE
from deciderflow.core.training_record import TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.stages.calibrate.config import decider_config
from deciderflow.stages.calibrate.merge import write_weights
from deciderflow.stages.calibrate.temperatures import calibrate

logger = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    params = CalibrateInput.read(workspace.inputs("calibrate")).calibrate
    device = Params.read(workspace.resolved_params).hardware.device
    training = TrainingRun.of(workspace.train)
    fixed = fixed_questions(workspace).questions
    asked = [(record.state, each) for record in open_split(workspace, "validation") for each in record.decisions]

    with building(workspace.model) as model, building(workspace.calibration) as record:
        write_weights(workspace, model)
        training.lineage().write(model / "lineage.json")
        scored = Scorer.open(model, device).logits((state, each.question) for state, each in asked)
        logits = list(with_progress(scored, len(asked), "Scoring the validation set"))
        types = {question.type for question in fixed.values()}
        calibration = calibrate([each for _, each in asked], logits, types, params.min_decisions)

        calibration.write(record / CALIBRATION_FILE)
        write_logits(record / LOGITS_FILE, logits)
        _write_json(model / CONFIG_FILE, decider_config(training, calibration))
        if fixed:
            _write_json(model / QUESTIONS_FILE, {name: question.request() for name, question in fixed.items()})
        write_text(model / "README.md", render_card(model, "out/model"))

    for kind, temperature in calibration.by_type.items():
        level = logging.INFO if temperature.source == "own" else logging.WARNING
        logger.log(level, "Temperature of %s questions: %s.", kind, temperature.describe())


def _write_json(path: Path, content: object) -> None:
    # In ASCII, since decider-ai opens its configuration in the locale's encoding.
    write_text(path, json.dumps(content, indent=2) + "\n")
