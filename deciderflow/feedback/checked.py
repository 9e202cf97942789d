"""The blind labels of audits and checks, which stand in for a test set when two versions are compared."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from pydantic import JsonValue

from deciderflow.core.formats.data import DataSummary
from deciderflow.core.params.sections import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import FEW_LABELS, Decision, Record, fixed_questions
from deciderflow.data.tables.table import is_empty_state
from deciderflow.feedback.store import audit_rows, read_audits

NEWEST_CHECKS = 5000

Given = tuple[str, JsonValue, str, str]  # its source, state, question and label


def checked_records(workspace: Workspace, data: DataParams) -> list[Record]:
    """Each state once, with its later label. None where there is a test file, or the test set is large enough."""
    if data.test or DataSummary.read(workspace.data / "summary.json").rows["test"] >= FEW_LABELS:
        return []
    questions, found = fixed_questions(workspace).questions, dict[int, Record]()
    for source, state, id, label in (*_audited(workspace, questions), *_checked(workspace, data)):
        if (question := questions.get(id)) and not is_empty_state(state):
            label = data.aliases.option(id, label)
            name = next((name for name in question.names if question.label_of(name) == label), label)
            earlier = found[key].decisions if (key := state_key(state)) in found else []
            decisions = [*(decision for decision in earlier if decision.id != id), Decision(id, question, name)]
            found[key] = Record(state, decisions, f"{key:016x}", source)
    return list(found.values())


def _audited(workspace: Workspace, questions: Mapping[str, Question]) -> Iterator[Given]:
    for audit in (audit for audit in read_audits(workspace, skip_absent=True) if audit.labels):
        rows, source = audit_rows(workspace, audit), f"audit {audit.number}"
        for place, labels in audit.labels.items():
            for id in labels.keys() & questions.keys():
                yield source, rows[place].state, id, questions[id].label_of(labels[id])


def _checked(workspace: Workspace, data: DataParams) -> Iterator[Given]:
    if not workspace.has_store:
        return
    from sqlalchemy import select

    from deciderflow.feedback.database import Store
    from deciderflow.feedback.tables import checks, decisions
    from deciderflow.feedback.teaching import state_for

    columns = select(decisions.c.id, decisions.c.record, decisions.c.state, checks.c.question, checks.c.label)
    answered = columns.join(checks, checks.c.decision == decisions.c.number).where(checks.c.label.is_not(None))
    with closing(Store(workspace)) as store, store.reading() as connection:
        rows = connection.execute(answered.order_by(checks.c.number.desc()).limit(NEWEST_CHECKS)).all()
    yield from ((f"check {row.id}", state_for(row, data.state), row.question, row.label) for row in reversed(rows))
