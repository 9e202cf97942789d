"""Two models on the test rows that neither trained on."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.formats.evidence import Comparison
from deciderflow.core.formats.versions import Index
from deciderflow.core.params.checks import given_params
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.tables.row_files import write_rows
from deciderflow.evaluation.comparison import Candidate, Pair, compare_models
from deciderflow.feedback.checked import checked_records
from deciderflow.feedback.destinations import check_changes_destination, remember_written
from deciderflow.models.folder import ModelFolder
from deciderflow.models.seen_rows import candidate_rows
from deciderflow.registry.lookup import find_model, find_run

log = logging.getLogger(__name__)
CHANGE_COLUMNS = ["source", "line", "question", "label", "a", "b", "state"]


class Compared(NamedTuple):
    comparison: Comparison
    changes: list[dict[str, JsonValue]]  # by CHANGE_COLUMNS, first those that B gets wrong
    decisions: int


def compare(workspace: Workspace, a: str, b: str, out: Path | None = None) -> Compared:
    if out:
        check_changes_destination(workspace, out, CHANGE_COLUMNS)
    with find_model(workspace, a) as first, find_model(workspace, b) as second:
        candidates = _candidate(workspace, a, first), _candidate(workspace, b, second)
        checked = checked_records(workspace, given_params(workspace).data)
        comparison, pairs = compare_models(workspace, *candidates, "auto", Index.of(workspace).aliases, checked)
    changes = list(_changes(pairs))
    if not comparison.questions:
        remedy = "Add rows that are new to both, or label some checks."
        raise UserError(" ".join(["No test row can compare the two.", *comparison.notes, remedy]))
    if out:
        write_rows(out, CHANGE_COLUMNS, changes)
        remember_written(workspace, out)
    return Compared(comparison, changes, len(pairs))


def _candidate(workspace: Workspace, name: str, folder: ModelFolder) -> Candidate:
    if not folder.manifest:
        with find_run(workspace, folder.run) if folder.run else nullcontext() as run:
            if run:
                return Candidate(name, folder, candidate_rows(run, workspace.root))
        log.warning("The rows that %s trained on are unknown, so none is left out for it.", name)
    return Candidate(name, folder, folder.seen_rows)


def _changes(pairs: list[Pair]) -> Iterator[dict[str, JsonValue]]:
    changed = [pair for pair in pairs if pair.a != pair.b]
    for record, decision, a, b, _ in sorted(changed, key=lambda pair: (pair.a != pair.label, pair.b == pair.label)):
        labels = map(decision.question.label_of, (decision.label, a, b))
        values: list[JsonValue] = [record.source, record.line, decision.id, *labels, render_state(record.state)]
        yield dict(zip(CHANGE_COLUMNS, values, strict=True))
