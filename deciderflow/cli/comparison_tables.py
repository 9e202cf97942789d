"""A comparison of two models, as tables for the console."""

from pathlib import Path

from pydantic import JsonValue
from rich.console import Console
from rich.table import Column, Table

from deciderflow.api.comparison import CHANGE_COLUMNS, Compared
from deciderflow.core.formats.evidence import Comparison
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import fixed_questions

SHOWN_CLASSES, SHOWN_CHANGES, SHOWN_CHARACTERS = 30, 15, 70


def print_comparison(workspace: Workspace, title: str, compared: Compared, out: Path | None) -> None:
    comparison, changes, decisions = compared
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(title, *comparison.notes, sep="\n", soft_wrap=True)
    console.print(_accuracies(comparison))
    if (classes := _classes(comparison, fixed_questions(workspace).questions)).row_count:
        console.print(classes)
    if changes:
        console.print(_first_changes(changes))
    rest = f" They are in {out}." if out else " `--out FILE` writes them all." * (len(changes) > SHOWN_CHANGES)
    console.print(f"{len(changes):,} of {decisions:,} answers changed.{rest}", soft_wrap=True)


def _accuracies(comparison: Comparison) -> Table:
    table = _table("Accuracy", "question", "decisions", "A", "B", "B less A, in points (95% interval)")
    for name, row in comparison.differences():
        table.add_row(name, f"{row.decisions:,}", f"{row.a:.1%}", f"{row.b:.1%}", row.gain.points())
    return table


def _classes(comparison: Comparison, fixed: dict[str, Question]) -> Table:
    table = _table("Recall of each class, the greatest fall first", "question", "class", "rows", "A", "B", "change", "")
    for name, question in comparison.questions.items():
        classes = question.classes
        if len(classes) > SHOWN_CLASSES:
            classes = [*classes[: SHOWN_CLASSES // 2], *classes[-SHOWN_CLASSES // 2 :]]
        for row in classes:
            label = fixed[name].label_of(row.name) if name in fixed else row.name
            figures = f"{row.labelled:,}", f"{row.a:.1%}", f"{row.b:.1%}", f"{100 * (row.b - row.a):+.1f}"
            table.add_row(name, label, *figures, "" if row.shared else "not shared")
    return table


def _first_changes(changes: list[dict[str, JsonValue]]) -> Table:
    table = _table("Changed answers, first those that B gets wrong", "line", "question", "label", "A", "B", "state")
    for row in changes[:SHOWN_CHANGES]:
        state = " ".join(str(row["state"]).split())[:SHOWN_CHARACTERS]
        cells = (*(str(row[name]) for name in CHANGE_COLUMNS[1:-1]), state)
        table.add_row(*("".join(filter(str.isprintable, cell)) for cell in cells))
    return table


def _table(title: str, *columns: str) -> Table:
    folding = (Column(name, overflow="fold") for name in columns)
    return Table(*folding, title=f"\n{title}", title_justify="left", box=None, pad_edge=False)
