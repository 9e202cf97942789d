"""The report's section on a teacher: how it and the student fare against people's labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deciderflow.core.errors import UserError
from deciderflow.core.formats.evidence import PREDICTIONS_FILE, Difference, read_predictions
from deciderflow.core.html import templates
from deciderflow.core.params.sections import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import learnt_records
from deciderflow.data.records import Decision, fixed_questions
from deciderflow.feedback.store import audit_rows, read_audits
from deciderflow.feedback.teacher_file import teacher_labels
from deciderflow.feedback.traffic import Released
from deciderflow.stats.bootstrap import paired_difference

PLACE = "<!--teacher-->"
FOLDER = Path(__file__).parent
TEST, AUDITS, CHECKS = "Test set", "Audits", "Blind checks"


class Checked(NamedTuple):
    """A decision that a person labelled, and that the student had not learnt. A score's levels are in words."""

    source: str
    key: int  # of its state
    question: str
    label: str
    answer: str  # the student's
    group: str = ""


def with_teacher(workspace: Workspace, data: DataParams, page: str) -> str:
    if not data.model_labelled:
        return page
    questions, aliases = fixed_questions(workspace).questions, data.aliases
    taught = teacher_labels(workspace, data, questions)
    answers = {(key, found.id): _words(found) for key, record in taught.items() for found in record.decisions}
    rows = defaultdict[tuple[str, str], list[Checked]](list)
    for row in (*_tested(workspace, questions), *_audited(workspace), *_checks(workspace, data)):
        if (row.key, id := aliases.question(row.question)) in answers:
            label, answer = (aliases.option(id, name) for name in (row.label, row.answer))
            rows[id, row.source].append(row._replace(question=id, label=label, answer=answer))
    learnt = ((state_key(record.state), found) for record in learnt_records(workspace) for found in record.decisions)
    section = templates(FOLDER, FOLDER.parent / "evaluation").get_template("teacher.html.jinja")
    rendered = section.render(
        answered=len(taught),
        compared={names: _difference(found, answers) for names, found in rows.items()},
        test=TEST,
        agreed=[answers[key, found.id] == _words(found) for key, found in learnt if (key, found.id) in answers],
    )
    return page.replace(PLACE, rendered, 1)


def _words(decision: Decision) -> str:
    return decision.question.label_of(decision.label)


def _difference(rows: list[Checked], answers: Mapping[tuple[int, str], str]) -> Difference:
    teacher = np.array([answers[row.key, row.question] == row.label for row in rows])
    student = np.array([row.answer == row.label for row in rows])
    gain = paired_difference(student, teacher, [row.group or str(row.key) for row in rows])
    return Difference(decisions=len(rows), a=teacher.mean(), b=student.mean(), gain=gain)


def _tested(workspace: Workspace, questions: Mapping[str, Question]) -> Iterator[Checked]:
    for found in read_predictions(path) if (path := workspace.eval / PREDICTIONS_FILE).exists() else ():
        if asked := questions.get(found.question):
            label, answer = map(asked.label_of, (found.label, found.answer))
            yield Checked(TEST, state_key(found.state), found.question, label, answer, found.group)


def _audited(workspace: Workspace) -> Iterator[Checked]:
    """Where audits share a row, the newest version's answer."""
    found = {}
    for audit in read_audits(workspace, skip_absent=True):
        if model := Released.audited(workspace, audit):
            rows = audit_rows(workspace, audit)
            for row, labels in ((rows[place], labels) for place, labels in audit.all_labels.items()):
                for id in labels.keys() & row.answers:
                    label, answer = map(model.questions[id].label_of, (labels[id], row.answers[id][0]))
                    found[row.key, id] = Checked(AUDITS, row.key, id, label, answer)
    return iter(found.values())


def _checks(workspace: Workspace, data: DataParams) -> Iterator[Checked]:
    if not workspace.has_store:
        return
    from sqlalchemy import select

    from deciderflow.feedback.database import Store
    from deciderflow.feedback.tables import bets, checks, decisions
    from deciderflow.feedback.teaching import state_for

    # A bet is of a version that had not learnt the decision. The newest version's comes last.
    answered = (
        select(decisions.c.record, decisions.c.state, checks.c.number, checks.c.question, checks.c.label, bets.c.answer)
        .join_from(checks, decisions, checks.c.decision == decisions.c.number)
        .join(bets, bets.c.check == checks.c.number)
        .where(checks.c.label.is_not(None))
        .order_by(bets.c.account)
    )
    rows = {}
    # A store that is down must not stop a release. The stage has said so already.
    with suppress(UserError), closing(Store(workspace)) as store, store.reading() as connection:
        rows = {row.number: row for row in connection.execute(answered)}
    for row in rows.values():
        yield Checked(CHECKS, state_key(state_for(row, data.state)), row.question, row.label, row.answer)
