"""A file's rows, in their order, with a model's answers beside them."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, redirect_stdout
from itertools import chain, islice, tee
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from pydantic import JsonValue

from deciderflow.core.console import SECONDS_BETWEEN_LINES
from deciderflow.core.environment import release_free_pages
from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import SERVED_DECIMALS, Thresholds
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, counted, normalise, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.dialects import question_reader, record_state_reader
from deciderflow.data.tables.row_files import JSON_LINES, stream_rows, write_rows
from deciderflow.data.tables.schema import Schema, settled_reader
from deciderflow.data.tables.table import SPREADSHEETS, Row, State, Table, open_states
from deciderflow.feedback.destinations import DECISION_ID, check_answers_destination, remember_written
from deciderflow.models.answers import BRIEF_FIELDS, Answer, Asked, in_learnt_order
from deciderflow.models.renamed import Renamed, aliases_of
from deciderflow.registry.lookup import find_model
from deciderflow.serving.model import Model, thresholds_of, trained_columns

if TYPE_CHECKING:
    from deciderflow.serving.reviewed_file import ReviewedFile

log = logging.getLogger(__name__)

Answered = tuple[Row, dict[str, Answer], dict[str, JsonValue]]  # with any further cells
NO_THRESHOLDS = "This model has no certified thresholds, so none clears."


def predict(
    workspace: Workspace, file: Path, model: str | Path | None = None, out: Path | None = None, *, review: bool = False
) -> None:
    if not review:
        return _predict(workspace, file, str(model or "champion"), out, None)
    from deciderflow.serving.reviewed_file import ReviewedFile

    with closing(ReviewedFile(workspace, str(model or "champion"), file)) as reviewed:
        _predict(workspace, file, "champion", out, reviewed)
        with redirect_stdout(sys.stderr):
            return reviewed.finish()


def _predict(workspace: Workspace, file: Path, model: str, out: Path | None, reviewed: "ReviewedFile | None") -> None:
    if out:
        check_answers_destination(workspace, out, file)
    console = sys.stdout  # it takes the rows and nothing else
    with redirect_stdout(sys.stderr), find_model(workspace, model) as folder:
        questions, columns = Renamed(folder.questions, aliases_of(folder)).questions, trained_columns(workspace, folder)
        table, state = open_states(file, *columns)
        carried = _carries_questions(table) or not questions
        schema = Schema.of(folder.path)
        ask = _reader(table, state, questions, carried, schema, lambda: open_states(file, *columns)[0])
        if carried and out and out.suffix.lower() not in JSON_LINES:
            raise UserError(f"--out {out}: the records carry their own questions, so no columns fit. Write a .jsonl.")
        added = [] if carried else [f"{name}_{field}" for name in questions for field in BRIEF_FIELDS]
        thresholds = thresholds_of(workspace, folder)
        if thresholds and thresholds.min_familiarity is not None and not carried:
            added += [f"{name}_unfamiliar" for name in questions]  # last, so that the other columns keep their places
        if reviewed and not (reviewed.id_column == DECISION_ID and DECISION_ID in table.columns):
            added.append(DECISION_ID)
        _refuse_taken(table, added)
        if reviewed:
            reviewed.check(open_states(file, *columns)[0], ask)
        opened = Model(folder, workspace=workspace)
        ahead, behind = tee(_noting_misfits(table, opened, ((row, ask(row)) for row in table.rows)))
        answered = zip(behind, opened.answer_all(asked for _, asked in ahead), strict=True)
        if reviewed:
            rows = _with_answers(table, reviewed.decide(opened, answered), thresholds, "by the live certificate")
        else:
            plain: Iterator[Answered] = ((row, opened.unless_paused(found), {}) for (row, _), found in answered)
            rows = _with_answers(table, plain, thresholds, "their threshold" if thresholds else None)
        if out:
            write_rows(out, table.columns + added, rows)
            remember_written(workspace, out)
        else:
            as_table = file.suffix.lower() in SPREADSHEETS and not carried
            stream_rows(console, ".csv" if as_table else ".jsonl", table.columns + added, rows)


def _carries_questions(table: Table) -> bool:
    """Rather than an ordinary column of that name."""
    first = list(islice(table.rows, 1))
    table.rows = chain(first, table.rows)
    return any(as_text(row.cells.get("questions")).lstrip().startswith("{") for row in first)


def _reader(
    table: Table,
    state: State,
    questions: dict[str, Question],
    carried: bool,
    schema: Schema,
    reopen: Callable[[], Table],
) -> Callable[[Row], Asked]:
    if carried and "questions" not in map(normalise, table.columns):
        raise UserError(f"{table.name} has no `questions`, and this model has none of its own. Give each record some.")
    state_of = record_state_reader(table, state) if carried else table.state_reader(state)
    state_of = settled_reader(schema, state_of, reopen)
    questions_of = question_reader(table) if carried else lambda _: {}

    def read(row: Row) -> Asked:
        found = state_of(row)
        return found, {} if found is None else in_learnt_order(questions_of(row), questions)

    return read


def _noting_misfits(table: Table, model: Model, rows: Iterable[tuple[Row, Asked]]) -> Iterator[tuple[Row, Asked]]:
    count, first = 0, ""
    for row, asked in rows:
        if asked[1] and (misfits := model.misfits(asked[0])):
            count, first = count + 1, first or f"line {row.line}, {misfits[0]}"
        yield row, asked
    if count:
        table.notes.append(f"Nothing clears for {counted(count, 'row')} with a cell unlike training's. At {first}.")


def _refuse_taken(table: Table, names: list[str]) -> None:
    for name in names:
        if name in table.columns:
            raise UserError(f"{table.name} has a column {quoted(name)}, where an answer would go. Rename or remove it.")


def _with_answers(
    table: Table, answered: Iterable[Answered], thresholds: Thresholds | None, rule: str | None
) -> Iterator[dict[str, JsonValue]]:
    """`rule` says how an answer clears, if any can."""
    counts: Counter[str] = Counter()
    told = monotonic()
    for row, answers, more in answered:
        added: dict[str, JsonValue] = {}
        for name, answer in answers.items():
            values: list[JsonValue] = [answer.answer, round(answer.probability, SERVED_DECIMALS), answer.clears]
            added |= {f"{name}_{field}": value for field, value in zip(BRIEF_FIELDS, values, strict=True)}
            counts.update(answers=1, cleared=answer.clears, unfamiliar=answer.unfamiliar)
        if thresholds and thresholds.min_familiarity is not None:
            added |= {f"{name}_unfamiliar": answer.unfamiliar for name, answer in answers.items()}
        _refuse_taken(table, list(added))
        yield row.cells | added | more
        counts["answered" if answers else "empty"] += 1
        if monotonic() - told >= SECONDS_BETWEEN_LINES:
            release_free_pages()
            log.info("Answered %s so far.", counted(counts["answered"], "row"))
            told = monotonic()
    _sum_up(table, counts, rule)


def _sum_up(table: Table, counts: Counter[str], rule: str | None) -> None:
    cleared = f"Answers that clear {rule}: {counts['cleared']:,} of {counts['answers']:,}."
    log.info("Answered %s. %s", counted(counts["answered"], "row"), cleared if rule else NO_THRESHOLDS)
    if counts["unfamiliar"]:
        log.info("The guard held back %s as unlike the training data.", counted(counts["unfamiliar"], "answer"))
    if counts["empty"]:
        log.warning("Gave no answer for %s with no state or no question.", counted(counts["empty"], "row"))
    for note in table.notes:
        log.warning("%s", note)
    for reason, lines in Counter(reason for _, reason in table.skipped).items():
        log.warning("Left out %s (%s).", counted(lines, "line"), reason)
