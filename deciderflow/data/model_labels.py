"""`data.model_labelled`: a language model's answers. They only teach, so one that is no option is never an error."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, normalise, state_key
from deciderflow.data.dialects import RecordLabels, record_reader, record_state_reader
from deciderflow.data.forgotten import ForgottenList
from deciderflow.data.labels import LabelColumn, label_columns
from deciderflow.data.records import Decision, Record
from deciderflow.data.tables.table import Row, Table, is_empty, open_table, state_columns

NO_OPTION = "with an answer that is no option"
Reader = Callable[[Row], Iterator[Decision | None]]  # None stands for an answer that is no option


def model_labels(
    root: Path, files: Sequence[str], data: DataParams, questions: Mapping[str, Question], left_out: Counter[str]
) -> dict[int, Record]:
    """By the key of their state. Of two answers the later holds. A record's group is its `data.group` cell."""
    found: dict[int, Record] = {}
    columns, forgotten = label_columns(root, data, questions) if files else [], ForgottenList.of(root)
    for name in files:
        wanted = [*state_columns(data.state), *(column.name for column in columns)]
        table = open_table(root / name, wanted, columns=data.columns, name=name, may_be_log=True)
        state_of = table.state_reader(data.state) if data.questions else record_state_reader(table, data.state)
        read = _cell_reader(table, columns, questions) if data.questions else _record_reader(table)
        group = group_column(table, data)
        for row in table.rows:
            answers = list(read(row))
            left_out.update([NO_OPTION] * (None in answers))
            if any(answers) and (state := state_of(row)) is not None and not forgotten.has(row.cells, state):
                earlier = found[key].decisions if (key := state_key(state)) in found else []
                decisions = {decision.id: decision for decision in (*earlier, *answers) if decision}
                cell = as_text(row.cells.get(group)).strip()
                found[key] = Record(state, list(decisions.values()), cell, name, row.line)
    return found


def group_column(table: Table, data: DataParams) -> str:
    """Empty where the file lacks it."""
    return next((name for name in table.columns if data.group and normalise(name) == normalise(data.group)), "")


def _cell_reader(table: Table, columns: Sequence[LabelColumn], questions: Mapping[str, Question]) -> Reader:
    present = set(map(normalise, table.columns))
    answered = [(table.column(column.name), column) for column in columns if normalise(column.name) in present]
    if not answered:
        raise UserError(
            f"{table.name} has the columns {listed(table.columns, 40)}, and none of them is a question's: "
            f"{listed(column.name for column in columns)}. Rename the one that holds the language model's answers."
        )

    def read(row: Row) -> Iterator[Decision | None]:
        for name, column in answered:
            try:
                labels = {} if is_empty(cell := row.cells.get(name)) else column.labels(cell, table.name)
            except UserError:
                yield None
            else:
                yield from (Decision(id, questions[id], label) for id, label in labels.items() if id in questions)

    return read


def _record_reader(table: Table) -> Reader:
    labels_of = record_reader(table)

    def read(row: Row) -> Iterator[Decision | None]:
        try:
            yield from RecordLabels.decisions(labels_of(row))
        except UserError:
            yield None

    return read
