"""The review store's labels as a training file, less those that are kept back as evidence for the next version."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Protocol

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, exists, func, select, update

from deciderflow.core.aliases import Aliases
from deciderflow.core.formats.versions import RELEASES
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import MAX_CHARACTERS, counted, state_key
from deciderflow.core.workspace import Workspace, restrict_git
from deciderflow.data.labels import LabelColumn, find_option
from deciderflow.data.records import NONE
from deciderflow.data.tables.table import State, is_empty_state, state_columns, trained_state
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.decisions import IS_RESERVED, RESERVED_DRAW, state_of
from deciderflow.feedback.sheets import Sheet
from deciderflow.feedback.store import REVIEWED_FILE, Cells, added_rows, current_dataset, keep_added
from deciderflow.feedback.tables import accounts, checks, counters, decisions, labels
from deciderflow.models.folder import ModelFolder
from deciderflow.stats.betting import LEAST_SHARE

log = logging.getLogger(__name__)

KEPT_CHECKS = 270  # with so many, a challenger needs some twenty labels of its own
KEPT_DECISIONS = 200  # enough for a grant with two errors
ID_KEY = "deciderflow_id"


class Reviewed(Protocol):
    workspace: Workspace
    store: Store


class _Labelled(NamedTuple):
    id: str
    state: JsonValue
    version: str  # that decided it
    stored: dict[str, str]  # its labels, by question


class Boundary(NamedTuple):
    """Of the decisions up to `taught_to`, those from `kept_from` on with a draw of at most `kept_draw` never teach.

    They are chosen by time and by the draw, labelled or not, so they are a random sample of their period.
    """

    taught_to: int
    kept_from: int
    kept_draw: float

    @property
    def teaches(self) -> ColumnElement[bool]:
        is_kept = (decisions.c.number >= self.kept_from) & (decisions.c.draw <= self.kept_draw)
        # The pool's checks all have one age, so every other one is kept back.
        is_kept |= IS_RESERVED & (decisions.c.number % 2 == 0) & exists().where(checks.c.decision == decisions.c.number)
        return (decisions.c.number <= self.taught_to) & ~is_kept


def teach(review: Reviewed) -> int:
    """Rewrite the training file of reviewed decisions, and list it in `data.added`. Returns its number of rows."""
    workspace, store = review.workspace, review.store
    with holding_lease(workspace):
        params = check_params(workspace)
        data, before = params.data, added_rows(workspace, REVIEWED_FILE)
        others = [name for name in data_files(workspace.root, data.added) if name != REVIEWED_FILE]
        with current_dataset(workspace, data, others) as dataset:
            questions = dataset.labels.fixed.questions
            tested = {state_key(record.state) for record, split, _ in dataset if split != "train"}
        # Before the file: a kill between the two then leaves less to draw from, and nothing that a model has learnt.
        with store.writing() as connection:
            if not connection.scalar(select(exists().select_from(labels))):
                return len(before)
            boundary = next_boundary(connection, params.live.check_rate)
            connection.execute(update(counters).values(boundary._asdict()))
        sheet = Sheet.of(workspace, data, data.state, questions)
        with store.reading() as connection:
            known = set(
                connection.scalars(select(decisions.c.id).join(labels, labels.c.decision == decisions.c.number))
            )
            found = _labels_by_state(connection, boundary, data)
        # A clone, or a new store, must not lose what another store has taught.
        rows = {_key(data, row): row for row in before if row.get(ID_KEY) not in known}
        left_out = Counter[str]()
        asked = cache(lambda version: _asked_by(workspace, version, data) or set(questions))
        for key, (id, state, version, given) in found.items():
            cells = dict(_label_cells(sheet, data, questions, given, asked(version)))
            row = {ID_KEY: id, **sheet.cells(state), **cells}
            if key in tested:
                left_out["which the test or validation set has"] += 1
            elif not cells:
                left_out["whose labels are no longer options, or are only part of a list"] += 1
            elif len(json.dumps(row, ensure_ascii=False)) > MAX_CHARACTERS:
                left_out["too long to train on"] += 1
            else:
                rows[_key(data, row)] = row
        restrict_git(workspace.root)
        if rows:  # an empty file would stop the run
            keep_added(workspace, data, rows.values(), changed=list(rows.values()) != before, file=REVIEWED_FILE)
    for reason, count in left_out.items():
        log.info("Left out %s, %s.", counted(count, "labelled message"), reason)
    return len(rows or before)


def state_for(decision: Any, columns: State) -> JsonValue:
    """For a model that may read other columns than the version that decided."""
    record = json.loads(decision.record)
    own = trained_state(record, columns) if isinstance(record, dict) else None
    return state_of(decision) if own is None else own


def next_boundary(connection: Connection, rate: float) -> Boundary:
    """It keeps back the newest checks, up to half of them, and nothing that an earlier file may have taught.

    So it holds for a model from any earlier file too, and an account may take whichever boundary it finds.
    """
    now = read_counters(connection)
    last = Boundary(now.taught_to, now.kept_from, now.kept_draw)
    # No version may draw from before a withdrawal.
    floor = min(connection.scalars(select(func.max(accounts.c.floor)).group_by(accounts.c.question)), default=0)
    answered = select(checks.c.decision).where(checks.c.decision > floor, checks.c.open.is_(False)).distinct()
    half = (connection.scalar(select(func.count()).select_from(answered.subquery())) or 0) // 2
    untaught = select(decisions.c.number, decisions.c.draw).where(
        decisions.c.number.in_(answered), ~last.teaches, ~IS_RESERVED
    )
    newest = connection.execute(untaught.order_by(decisions.c.number.desc()).limit(min(KEPT_CHECKS, half))).all()
    boundary = Boundary(now.decisions, now.decisions + 1, rate)
    draws = accumulate((max(row.draw, rate) for row in newest), max)
    for count, (row, draw) in enumerate(zip(newest, draws, strict=True), 1):
        # An early check, drawn among few decisions, has a large draw that would keep back most of the later labels.
        is_dense = draw == rate or draw * (now.decisions - row.number) * LEAST_SHARE <= count
        if is_dense and (row.number > last.taught_to or draw <= last.kept_draw):
            boundary = Boundary(now.decisions, row.number, draw)
    return _widened(connection, boundary, 1 if boundary.kept_from > last.taught_to else last.kept_draw)


def _widened(connection: Connection, boundary: Boundary, most: float) -> Boundary:
    """With little traffic, the next version would run out of decisions to be checked on until more arrive."""
    period = select(decisions.c.number).where(decisions.c.number >= boundary.kept_from)
    size = boundary.taught_to - boundary.kept_from + 1
    if not size or connection.scalar(select(exists(period.where(IS_RESERVED)))):  # a pool has its own reserve
        return boundary
    is_checked = exists().where(checks.c.decision == labels.c.decision)
    has_lessons = connection.scalar(select(exists().where(labels.c.decision >= boundary.kept_from, ~is_checked)))
    wanted = min(KEPT_DECISIONS / size, RESERVED_DRAW if has_lessons else 1, most)
    return boundary._replace(kept_draw=max(boundary.kept_draw, wanted))


def _labels_by_state(connection: Connection, boundary: Boundary, data: DataParams) -> dict[int, _Labelled]:
    """Of two decisions with one state, the later label holds."""
    columns = select(*decisions.c["id", "record", "state", "version"], labels.c.question, labels.c.label)
    taught = columns.join(labels, labels.c.decision == decisions.c.number).where(boundary.teaches)
    found, aliases = dict[int, _Labelled](), data.aliases
    for id, group in groupby(connection.execute(taught.order_by(labels.c.number)), key=lambda row: row.id):
        rows = list(group)
        if not is_empty_state(state := state_for(rows[0], data.state)):
            earlier = found[key].stored if (key := state_key(state)) in found else {}
            found[key] = _Labelled(id, state, rows[0].version, earlier | {row.question: row.label for row in rows})
    return {key: own._replace(stored=_as_today(own.stored, aliases)) for key, own in found.items()}


def _as_today(stored: Mapping[str, str], aliases: Aliases) -> dict[str, str]:
    """Of a multilabel's merged labels, one yes is enough."""
    ordered = sorted(stored.items(), key=lambda pair: pair[1] == "true")
    return {aliases.question(id): aliases.option(id, label) for id, label in ordered}


def _asked_by(workspace: Workspace, version: str, data: DataParams) -> set[str]:
    """Today's ids of its questions. Empty where its folder is not here."""
    return set(map(data.aliases.question, ModelFolder(workspace.root / RELEASES / version).questions))


def _label_cells(
    sheet: Sheet, data: DataParams, questions: Mapping[str, Question], given: Mapping[str, str], asked: set[str]
) -> Iterator[tuple[str, Any]]:
    """As the training files spell them. A label that the questions no longer take is left out.

    A multilabel needs an answer to all that were `asked` then. As in any file, a label that came later is absent.
    """
    if not data.questions:
        names = {id: _option(questions[id], label) for id, label in given.items() if id in questions}
        if carried := {id: questions[id].request() | {"label": name} for id, name in names.items() if name}:
            yield "questions", carried
        return
    for column in sheet.columns:
        if column.question is None:
            if given.keys() >= (asked.intersection(column.questions) or set(column.questions)):
                yield column.name, [label for label, id in column.options.items() if given.get(id) == "true"]
        elif column.id in given and (cell := _spelling(column, data, questions[column.id], given[column.id])):
            yield column.name, cell


def _spelling(column: LabelColumn, data: DataParams, question: Question, label: str) -> str | None:
    params, name = data.questions[column.id], _option(question, label)
    if params.type == "choice" and not params.criteria:  # its options are the labels in the data
        return name or label
    spellings = {} if params.positive else {NONE: NONE}  # beside `positive`, it would be a third class
    return (spellings | {option: spelling for spelling, option in column.options.items()}).get(name or "")


def _option(question: Question, label: str) -> str | None:
    return find_option(label, {NONE: NONE} | {question.label_of(name): name for name in question.names})


def _key(data: DataParams, row: Cells) -> int:
    return state_key({name: row.get(name) for name in state_columns(data.state)})
