"""Fit the temperatures on the validation set, and build the model's folder."""

import logging

from deciderflow.core.artifacts.calibration import CALIBRATION_FILE, LOGITS_FILE, write_logits
from deciderflow.core.artifacts.inputs import CalibrateInput
from deciderflow.core.artifacts.training import TrainingRun
from deciderflow.core.data.records import fixed_questions, open_split
from deciderflow.core.files import building, write_text
from deciderflow.core.params import Params
from deciderflow.core.progress import with_progress
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.workspace import Workspace
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, LINEAGE_FILE, QUESTIONS_FILE, ModelFolder
from deciderflow.models.kinds import KINDS
from deciderflow.stages.calibrate.config import decider_config
from deciderflow.stages.calibrate.temperatures import calibrate

logger = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    params = CalibrateInput.read(workspace.inputs("calibrate")).calibrate
    device = Params.read(workspace.resolved_params).hardware.device
    training = TrainingRun.of(workspace.train)
    fixed = fixed_questions(workspace).questions
    asked = [(record.state, each) for record in open_split(workspace, "validation") for each in record.decisions]

    with building(workspace.model) as draft, building(workspace.calibration) as record:
        kind, model = KINDS[training.model.kind], ModelFolder(draft)
        kind.write_weights(workspace, draft)
        training.lineage().write(draft / LINEAGE_FILE)
        scored = kind.open_scorer(model, device).logits((state, each.question) for state, each in asked)
        logits = list(with_progress(scored, len(asked), "Scoring the validation set"))
        types = {question.type for question in fixed.values()}
        calibration = calibrate([each for _, each in asked], logits, types, params.min_decisions)

        calibration.write(record / CALIBRATION_FILE)
        write_logits(record / LOGITS_FILE, logits)
        model.write_json(CONFIG_FILE, decider_config(training, calibration))
        if fixed:
            model.write_json(QUESTIONS_FILE, {name: question.request() for name, question in fixed.items()})
        write_text(draft / CARD_FILE, render_card(model, "out/model"))

    for type, temperature in calibration.by_type.items():
        level = logging.INFO if temperature.source == "own" else logging.WARNING
        logger.log(level, "Temperature of %s questions: %s.", type, temperature.describe())
