"""Erasure in audits. A row keeps its place, its answers and its label, so the audit proves no more than it did."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.formats.audit import AUDIT_FILE, AUDITS, FORGOTTEN, ROWS_FILE, AnsweredRow, Audit
from deciderflow.core.formats.versions import Manifest
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.table import open_states
from deciderflow.erasure.person import Person
from deciderflow.feedback.store import audit_rows, read_audits
from deciderflow.feedback.traffic import Digest, Released


def owned_places(rows: Sequence[AnsweredRow], person: Person) -> list[int]:
    return [place for place, row in enumerate(rows) if person.owns({"state": row.state, "answers": None})]


def save(workspace: Workspace, audit: Audit) -> Path:
    """Returns its folder. DVC is told later, or its cache would get the text again."""
    audit.write((folder := workspace.root.resolve() / AUDITS / str(audit.number)) / AUDIT_FILE)
    return folder


def erase_rows(workspace: Workspace, audit: Audit, person: Person) -> Path:
    rows = audit_rows(workspace, audit)
    places, labels = owned_places(rows, person), audit.all_labels
    drawn = {rows[place].key for place in (*audit.drawn, *labels)}
    missing = {
        place: {plan.question: FORGOTTEN for plan in audit.plans if plan.question not in labels.get(place, {})}
        for place in set(places) & set(audit.drawn)
    }
    for place in places:
        row = rows[place]
        # One that nobody has seen leaves the traffic, or it would count as skipped.
        answers = {name: (option, served * (row.key in drawn)) for name, (option, served) in row.answers.items()}
        rows[place] = row.model_copy(update={"state": None, "erased": row.key, "answers": answers})
    folder = save(workspace, audit.with_labels({place: own for place, own in missing.items() if own}))
    write_text(folder / ROWS_FILE, "".join(row.model_dump_json() + "\n" for row in rows))
    return folder


def follow_traffic(
    workspace: Workspace, person: Person, shrinking: Collection[Path], known: Collection[Path]
) -> Iterator[Audit]:
    """The audits of files that will lose rows, mended. Old traffic that passed for new could revive a refuted rule."""
    if not (audits := [audit for audit in read_audits(workspace, skip_absent=True) if audit.traffic.file]):
        return
    by_name = {path.name: path for path in (*known, *shrinking)}
    named = {tuple(by_name.get(Path(name).name) for name in audit.traffic.file.split("\n")) for audit in audits}
    counts = {count for audit in audits for count in (audit.traffic.skipped, audit.traffic.end)}
    for files in {(path,) for path in shrinking} | {tuple(filter(None, files)) for files in named}:
        old, new, marks = Digest(), Digest(), {0: ("", 0, "")}
        with suppress(UserError):  # it is no traffic
            for state, stays in _states(files, Released.to_audit(workspace).manifest, person, shrinking):
                next(old.passing([state]))
                if stays:
                    next(new.passing([state]))
                if old.rows in counts:
                    marks[old.rows] = old.value, new.rows, new.value
        for audit in audits:
            span = audit.traffic
            before, end, digest = marks.get(span.end, marks[0])
            if before == span.digest != digest and (rows := end - (skipped := marks[span.skipped][1])):
                plans = [
                    plan.model_copy(update={"cleared": [count * rows // span.rows for count in plan.cleared]})
                    for plan in audit.plans
                ]
                span = span.model_copy(update={"skipped": skipped, "rows": rows, "digest": digest})
                yield audit.model_copy(update={"traffic": span, "plans": plans})


def _states(
    files: Sequence[Path], reads: Manifest, person: Person, shrinking: Collection[Path]
) -> Iterator[tuple[JsonValue, bool]]:
    """As a draw reads them, each with whether it stays."""
    for file in files:
        table, layout = open_states(file, reads.state, reads.columns)
        state_of = table.state_reader(layout)
        for row in table.rows:
            if (state := state_of(row)) is not None:
                yield state, not (file in shrinking and person.owns(row.cells))
