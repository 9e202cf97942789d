"""The file of `deciderflow label`: a line for each call, written as its answer comes."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from deciderflow.core.dvc import track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import sweep_drafts, write_text
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.given import edit_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files, patterns
from deciderflow.core.questions import Question
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace, restrict_git
from deciderflow.data.model_labels import model_labels
from deciderflow.data.records import Record
from deciderflow.data.tables.table import trained_state
from deciderflow.feedback.store import Cells

ANSWERS_FILE = "data/model_labelled/answers.jsonl"
MODEL_KEY = "deciderflow_model"


def teacher_labels(workspace: Workspace, data: DataParams, questions: Mapping[str, Question]) -> dict[int, Record]:
    """Those of every file in `data.model_labelled`, by the key of their state."""
    return model_labels(workspace.root, data_files(workspace.root, data.model_labelled), data, questions, Counter())


def asked_rows(workspace: Workspace, data: DataParams) -> list[tuple[int, Cells]]:
    """Every call's row, even where its answer was no option, with the key of its state."""
    rows = map(json.loads, _whole_lines(workspace))
    return [(state_key(trained_state(row, data.state) if data.state else row.get("state")), row) for row in rows]


def append_answer(workspace: Workspace, row: Cells) -> None:
    with (workspace.root / ANSWERS_FILE).open("ab") as stream:
        stream.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())


def keep_answers(workspace: Workspace) -> None:
    """List the file and give it to DVC. That finishes what a kill left, and afterwards it may be appended to."""
    path, listed = workspace.root / ANSWERS_FILE, given_params(workspace).data.model_labelled
    restrict_git(workspace.root)
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep_drafts(path.parent)
    if not (text := "".join(line + "\n" for line in _whole_lines(workspace))):
        path.unlink(missing_ok=True)
        return
    write_text(path, text)
    if ANSWERS_FILE not in data_files(workspace.root, listed):
        edit_params(workspace, {"data.model_labelled": [*patterns(listed), ANSWERS_FILE] if listed else ANSWERS_FILE})
    track_data(workspace.root, [path])
    write_text(path, text)  # DVC may have left a link into its cache


def _whole_lines(workspace: Workspace) -> list[str]:
    """Less a last one that a kill has torn."""
    path, whole = workspace.root / ANSWERS_FILE, []
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        with suppress(ValueError):
            if isinstance(json.loads(text := line.decode("utf-8-sig")), dict):
                whole.append(text.strip())
                continue
        if line.strip() and number < len(lines):
            raise UserError(f"{ANSWERS_FILE}, line {number} is no JSON object. Mend or delete that line.")
    return whole
