"""A request to deciderflow's own server, for a user to try."""

import json
import shlex
from pathlib import Path
from typing import Any

from deciderflow.data.tables.schema import Schema
from deciderflow.data.tables.table import State
from deciderflow.models.folder import ONNX_FILE, ModelFolder


def example_call(folder: ModelFolder, state: State, url: str = "http://127.0.0.1:8000") -> str:
    """`state` is `data.state`."""
    record: Any = dict.fromkeys(state, "Your text") if isinstance(state, list) else "Your text"
    for column in Schema.of(folder.path).columns:
        record = record | {column.name: column.example} if isinstance(record, dict) else column.example
    if not folder.questions:
        record = {"state": record, "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}}
    body = shlex.quote(json.dumps({"records": [record]}))
    return f"curl {url}/v1/predict -H 'Content-Type: application/json' -d {body}"


def serve_commands(folder: ModelFolder, shown_as: str | None, state: State = None) -> list[str]:
    """The commands that start a server and ask it. With no `shown_as`, for a workspace's champion."""
    start = ["deciderflow serve" + (f" --model {shlex.quote(shown_as)}" if shown_as else "")]
    if shown_as and (folder.path / ONNX_FILE).exists():
        requirements, script = (shlex.quote(str(Path(shown_as, name))) for name in ("requirements.txt", "serve.py"))
        start = [f"pip install -r {requirements}", f"python {script}"]
    return [*start, example_call(folder, manifest.state if (manifest := folder.manifest) else state)]
