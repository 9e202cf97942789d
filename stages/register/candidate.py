"""The work that only a new candidate needs: a contest with the champion, and a folder of its own."""

import json
import shutil

import numpy as np

from deciderflow.core.comparison import Comparison
from deciderflow.core.contest import Contestant, hold_contest
from deciderflow.core.evidence import EVIDENCE_FILE, METRICS_FILE, PREDICTIONS_FILE, Evidence, Metrics, read_predictions
from deciderflow.core.files import building, write_text
from deciderflow.core.model_card import render_card
from deciderflow.core.params.data import DataParams
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.seen_rows import SEEN_FILE, candidate_rows, stored_rows
from deciderflow.core.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.versions import MANIFEST_FILE, Manifest, Version, file_sizes, link_or_copy
from deciderflow.core.workspace import Workspace
from deciderflow.stages.register import gate


def meet_champion(workspace: Workspace, champion: Version, device: str) -> Comparison:
    folder = champion.folder(workspace)
    answers = [each.answer for each in read_predictions(workspace.eval / PREDICTIONS_FILE)]
    candidate = Contestant("the candidate", workspace.model, candidate_rows(workspace, workspace.root), answers)
    found = hold_contest(
        workspace, Contestant(champion.name, folder, stored_rows(folder)), candidate, device
    ).comparison
    doubts = gate.doubts(found, champion.name, Metrics.read(folder / METRICS_FILE))
    return found.model_copy(update={"notes": [*found.notes, *doubts]})


def write_version(workspace: Workspace, version: Version, data: DataParams) -> None:
    with building(workspace.root / version.path) as folder:
        shutil.copytree(workspace.model, folder, copy_function=link_or_copy, dirs_exist_ok=True)
        for name in (THRESHOLDS_FILE, METRICS_FILE):
            shutil.copyfile(workspace.eval / name, folder / name)
        config = json.loads((folder / CONFIG_FILE).read_bytes()) | {"version": version.name}
        write_text(folder / CONFIG_FILE, json.dumps(config, indent=2) + "\n")
        evidence, thresholds = Evidence.read(workspace.eval / EVIDENCE_FILE), Thresholds.read(folder / THRESHOLDS_FILE)
        # The calls name the folder as ".", which stays true wherever it is exported.
        write_text(folder / "README.md", render_card(folder, ".", evidence, thresholds))
        np.save(folder / SEEN_FILE, candidate_rows(workspace, workspace.root))
        manifest = Manifest(version=version, state=data.state, columns=data.columns, sizes=file_sizes(folder))
        manifest.write(folder / MANIFEST_FILE)
