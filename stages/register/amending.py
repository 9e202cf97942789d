"""A new version of released weights, with other thresholds."""

import shutil
from collections.abc import Sequence

from deciderflow.core.artifacts.evidence import REPORT_FILE
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.artifacts.versions import MANIFEST_FILE, Manifest, Version, link_or_copy
from deciderflow.core.files import building, write_text
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.workspace import Workspace
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, ModelFolder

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
