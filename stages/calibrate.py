"""Fit the temperatures on held-out decisions, and build the model's folder."""

import logging
from itertools import chain, islice
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.calibration import CALIBRATION_FILE, LOGITS_FILE, write_logits
from deciderflow.core.formats.inputs import CalibrateInput
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params import Params
from deciderflow.core.params.sections import WITHOUT_GUARD
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import CONFIG_FILE
from deciderflow.data.record_files import open_split
from deciderflow.data.records import fixed_questions
from deciderflow.evaluation.calibration import calibrate, decider_config
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, LINEAGE_FILE, QUESTIONS_FILE, ModelFolder
from deciderflow.models.kinds import KINDS
from deciderflow.models.sentences.guard import GUARD_FILE, write_guard

log = logging.getLogger(__name__)


def run(workspace: Workspace) -> None:
    inputs = CalibrateInput.read(workspace.inputs("calibrate"))
    params = Params.read(workspace.resolved_params)
    device = params.hardware.device
    training = TrainingRun.of(workspace.train)
    fixed = fixed_questions(workspace).questions
    records = chain(open_split(workspace, "validation"), open_split(workspace, "train"))
    decisions = (decision for record in records for decision in record.decisions)

    with building(workspace.model) as draft, building(workspace.calibration) as results:
        model = ModelFolder(draft)
        training.lineage().write(draft / LINEAGE_FILE)
        logits = KINDS[training.model.kind].write_model(workspace, model, device)
        if inputs.encoder:
            _add_guard(workspace, inputs.encoder, device, draft)
        types = {question.type for question in fixed.values()}
        calibration = calibrate(list(islice(decisions, len(logits))), logits, types, inputs.calibrate.min_decisions)

        calibration.write(results / CALIBRATION_FILE)
        write_logits(results / LOGITS_FILE, logits)
        model.write_json(CONFIG_FILE, decider_config(training, calibration))
        if fixed:
            model.write_json(QUESTIONS_FILE, {name: question.request() for name, question in fixed.items()})
        write_text(draft / CARD_FILE, render_card(model, "out/model", params.data.state))

    for type, temperature in calibration.by_type.items():
        level = logging.INFO if temperature.source == "own" else logging.WARNING
        log.log(level, "Temperature of %s questions: %s.", type, temperature.describe())


def _add_guard(workspace: Workspace, encoder: Base, device: str, folder: Path) -> None:
    if not (folder / GUARD_FILE).exists():  # a model that is a sentence encoder has made its own
        log.info("Reading the training states with %s, for the guard", encoder.public_name)
        try:
            write_guard(workspace, encoder, device, folder)
        except UserError as problem:
            message = f"calibrate.encoder: {str(problem).removeprefix('model.base: ')} {WITHOUT_GUARD}"
            raise type(problem)(message) from None
