"""The folder of a new version: a candidate's, or released weights with other thresholds."""

import shutil
from collections.abc import Sequence

import numpy as np

from deciderflow.core.files import building, write_text
from deciderflow.core.formats.estimates import Comparison
from deciderflow.core.formats.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    TEXTLESS_REPORT_FILE,
    Evidence,
    Metrics,
    read_predictions,
)
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import MANIFEST_FILE, Manifest, Version, link_or_copy
from deciderflow.core.params.data import DataParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import CONFIG_FILE
from deciderflow.evaluation.comparison import Candidate, compare_models
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, SEEN_FILE, ModelFolder
from deciderflow.models.seen_rows import candidate_rows
from deciderflow.registry import gate
from deciderflow.registry.gate import about_withdrawn, with_verdict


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


TEST_REPORT_FILE = "test_report.html"


def write_amended(
    workspace: Workspace,
    source: Version,
    version: Version,
    thresholds: Thresholds,
    notes: Sequence[str],
    report: str | None = None,
) -> None:
    """`notes` go into its card. `report` is the page of the audit that it rests on."""
    if not version.fault(workspace):  # a killed command has written it
        return
    original = source.folder(workspace)
    with building(workspace.root / version.path) as folder:
        shutil.copytree(original, folder, copy_function=link_or_copy, dirs_exist_ok=True)
        (folder / MANIFEST_FILE).unlink()
        if (folder / REPORT_FILE).exists() and not (folder / TEST_REPORT_FILE).exists():
            (folder / REPORT_FILE).rename(folder / TEST_REPORT_FILE)
        if report:
            write_text(folder / REPORT_FILE, report)
        thresholds.write(folder / THRESHOLDS_FILE)
        model, before = ModelFolder(folder), Manifest.read(original / MANIFEST_FILE)
        model.write_json(CONFIG_FILE, {**(model.config or {}), "version": version.name})
        notes = [f"It has the weights of {source.name}. metrics.json has their results on the test set.", *notes]
        write_text(folder / CARD_FILE, render_card(model, ".", before.state, thresholds=thresholds, notes=notes))
        Manifest.of(folder, version, before.state, before.columns).write(folder / MANIFEST_FILE)
