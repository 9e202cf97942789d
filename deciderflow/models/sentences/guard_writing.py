"""A guard for a model that is no sentence encoder itself."""

from pathlib import Path

from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.record_files import learnt_records
from deciderflow.data.records import fixed_questions, random_subset
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.guard import GUARD_FOLDER, MOST_REFERENCES, References
from deciderflow.models.sentences.network import base_network


def write_guard(workspace: Workspace, encoder: Base, device: str, folder: Path) -> None:
    """With a sentence encoder of its own, in the model's `folder`."""
    records = learnt_records(workspace)
    network = base_network(workspace, encoder, TrainingRun.of(workspace.train).model.max_state_tokens, device)
    records = [records[index] for index in random_subset(len(records), MOST_REFERENCES, 0)]
    vectors = Embedder(network, workspace).embed([render_state(record.state) for record in records]).sentences
    network.save(folder / GUARD_FOLDER)
    References.of(records, fixed_questions(workspace).questions, vectors, len(records)).write(folder / GUARD_FOLDER)
