"""The work that only a new candidate needs: a comparison with the champion, and a folder of its own."""

import shutil

import numpy as np

from deciderflow.core.artifacts.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    TEXTLESS_REPORT_FILE,
    Evidence,
    Metrics,
    read_predictions,
)
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.artifacts.versions import MANIFEST_FILE, Manifest, Version, link_or_copy
from deciderflow.core.files import building, write_text
from deciderflow.core.params.data import DataParams
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.statistics.comparison import Comparison
from deciderflow.core.workspace import Workspace
from deciderflow.models.card import render_card
from deciderflow.models.comparison import Candidate, compare_models
from deciderflow.models.folder import CARD_FILE, SEEN_FILE, ModelFolder
from deciderflow.models.seen_rows import candidate_rows
from deciderflow.stages.register import gate
from deciderflow.stages.register.verdict import about_withdrawn, with_verdict


def meet_champion(workspace: Workspace, champion: Version, device: str) -> Comparison:
    folder = champion.folder(workspace)
    answers = [each.answer for each in read_predictions(workspace.eval / PREDICTIONS_FILE)]
    candidate = Candidate(
        "the candidate", ModelFolder(workspace.model), candidate_rows(workspace, workspace.root), answers
    )
    found = compare_models(
        workspace, Candidate(champion.name, ModelFolder(folder), ModelFolder(folder).seen_rows), candidate, device
    ).comparison
    doubts = gate.doubts(found, champion.name, Metrics.read(folder / METRICS_FILE))
    return found.model_copy(update={"notes": [*found.notes, *doubts]})


def write_version(workspace: Workspace, version: Version, thresholds: Thresholds, data: DataParams) -> None:
    with building(workspace.root / version.path) as folder:
        shutil.copytree(workspace.model, folder, copy_function=link_or_copy, dirs_exist_ok=True)
        shutil.copyfile(workspace.eval / METRICS_FILE, folder / METRICS_FILE)
        thresholds.write(folder / THRESHOLDS_FILE)
        model = ModelFolder(folder)
        model.write_json(CONFIG_FILE, {**(model.config or {}), "version": version.name})
        evidence = Evidence.read(workspace.eval / EVIDENCE_FILE)
        # The calls name the folder as ".", which stays true wherever it is exported.
        write_text(folder / CARD_FILE, render_card(model, ".", data.state, evidence, thresholds))
        if (report := workspace.eval / TEXTLESS_REPORT_FILE).exists():
            write_text(
                folder / REPORT_FILE, with_verdict(report, version.name, [about_withdrawn(thresholds)], accepted=True)
            )
        np.save(folder / SEEN_FILE, candidate_rows(workspace, workspace.root))
        Manifest.of(folder, version, data.state, data.columns).write(folder / MANIFEST_FILE)
