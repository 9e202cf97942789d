"""`deciderflow compare`: two models on the test rows that neither trained on."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydantic import JsonValue
from rich.console import Console
from rich.table import Column, Table

from deciderflow.core.comparison import Comparison
from deciderflow.core.contest import Contest, Contestant, hold_contest
from deciderflow.core.errors import UserError
from deciderflow.core.prompts import render_state
from deciderflow.core.questions import Question
from deciderflow.core.records import fixed_questions
from deciderflow.core.seen_rows import SEEN_FILE, candidate_rows, stored_rows
from deciderflow.core.served_model import label_of
from deciderflow.core.workspace import Workspace
from deciderflow.flows.models import find_model, find_run, run_of
from deciderflow.flows.row_files import check_destination, write_rows

CHANGE_COLUMNS = ["source", "line", "question", "label", "a", "b", "state"]
SHOWN_CLASSES, SHOWN_CHANGES, SHOWN_CHARACTERS = 30, 15, 70


def compare(workspace: Workspace, a: str, b: str, out: Path | None = None) -> Comparison:
    if out:
        check_destination(out)
    console = Console(markup=False, emoji=False, highlight=False)
    with find_model(workspace, a) as first, find_model(workspace, b) as second:
        contestants = _contestant(workspace, a, first, console), _contestant(workspace, b, second, console)
        contest = hold_contest(workspace, *contestants, "auto")
    comparison = contest.comparison
    if not comparison.questions:
        raise UserError(f"No test row can compare the two. {' '.join(comparison.notes)} Add rows that are new to both.")
    console.print(f"A is {a}, and B is {b}.", *comparison.notes, sep="\n", soft_wrap=True)
    console.print(_accuracies(comparison))
    if (classes := _classes(comparison, fixed_questions(workspace).questions)).row_count:
        console.print(classes)
    changed = sum(each.a != each.b for each in contest.pairs)
    if changed:
        console.print(_first_changes(contest))
    if out:
        write_rows(out, CHANGE_COLUMNS, _changes(contest))
    rest = f" They are in {out}." if out else " `--out FILE` writes them all." * (changed > SHOWN_CHANGES)
    console.print(f"{changed:,} of {len(contest.pairs):,} answers changed.{rest}", soft_wrap=True)
    return comparison


def _contestant(workspace: Workspace, name: str, folder: Path, console: Console) -> Contestant:
    if (folder / SEEN_FILE).exists():
        return Contestant(name, folder, stored_rows(folder))
    if run_id := run_of(folder):
        with find_run(workspace, run_id) as run:
            if run:
                return Contestant(name, folder, candidate_rows(run, workspace.root))
    console.print(f"The rows that {name} trained on are unknown, so none is left out for it.", soft_wrap=True)
    return Contestant(name, folder, stored_rows(folder))


def _accuracies(comparison: Comparison) -> Table:
    table = _table("Accuracy", "question", "decisions", "A", "B", "B less A, in points (95% interval)")
    for name, each in comparison.differences():
        table.add_row(name, f"{each.decisions:,}", f"{each.a:.1%}", f"{each.b:.1%}", each.gain.points())
    return table


def _classes(comparison: Comparison, fixed: dict[str, Question]) -> Table:
    table = _table("Recall of each class, the greatest fall first", "question", "class", "rows", "A", "B", "change", "")
    for name, question in comparison.questions.items():
        classes = question.classes
        if len(classes) > SHOWN_CLASSES:
            classes = [*classes[: SHOWN_CLASSES // 2], *classes[-SHOWN_CLASSES // 2 :]]
        for each in classes:
            label = label_of(fixed[name], each.name) if name in fixed else each.name
            figures = f"{each.labelled:,}", f"{each.a:.1%}", f"{each.b:.1%}", f"{100 * (each.b - each.a):+.1f}"
            table.add_row(name, label, *figures, "" if each.shared else "not shared")
    return table


def _first_changes(contest: Contest) -> Table:
    table = _table("Changed answers, first those that B gets wrong", "line", "question", "label", "A", "B", "state")
    for each in islice(_changes(contest), SHOWN_CHANGES):
        state = " ".join(str(each["state"]).split())[:SHOWN_CHARACTERS]
        cells = (*(str(each[name]) for name in CHANGE_COLUMNS[1:-1]), state)
        table.add_row(*("".join(filter(str.isprintable, cell)) for cell in cells))
    return table


def _changes(contest: Contest) -> Iterator[dict[str, JsonValue]]:
    changed = [(case, pair) for case, pair in zip(contest.cases, contest.pairs, strict=True) if pair.a != pair.b]
    for case, pair in sorted(changed, key=lambda each: (each[1].a != each[1].label, each[1].b == each[1].label)):
        labels = (label_of(case.decision.question, name) for name in (pair.label, pair.a, pair.b))
        record = case.record
        values: list[JsonValue] = [record.source, record.line, pair.question, *labels, render_state(record.state)]
        yield dict(zip(CHANGE_COLUMNS, values, strict=True))


def _table(title: str, *columns: str) -> Table:
    folding = (Column(name, overflow="fold") for name in columns)
    return Table(*folding, title=f"\n{title}", title_justify="left", box=None, pad_edge=False)
