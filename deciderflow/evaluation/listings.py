"""The files with a line for each decision."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deciderflow.core.formats.evidence import Prediction
from deciderflow.data.prompts import render_state
from deciderflow.data.tables.row_files import safe_cell
from deciderflow.evaluation.outcomes import Scored, worded
from deciderflow.stats.bootstrap import Indices

DISAGREEMENTS_FILE = "disagreements.csv"
SUSPECTS_FILE = "suspect_labels.csv"
MOST_DISAGREEMENTS = 500
MOST_CELL_CHARACTERS = 32000  # Excel spills a longer cell into the next rows


class Disagreement(NamedTuple):
    question: str
    label: str
    answer: str
    probability: float
    source: str
    line: int
    state: str
    group: int  # no column of the files


def write_predictions(path: Path, test: Scored) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for (record, decision, _), probabilities in zip(test.cases, test.probabilities, strict=True):
            prediction = Prediction(
                state=record.state,
                question=decision.id,
                label=decision.label,
                probabilities=dict(zip(decision.question.names, probabilities.tolist(), strict=True)),
                group=record.group,
            )
            # In ASCII, since many readers also break lines at U+2028.
            stream.write(prediction.model_dump_json(ensure_ascii=True) + "\n")


def disagreements(test: Scored) -> list[Disagreement]:
    """The most confident first: there the label is likeliest to be the mistake."""
    return _listed(test, np.argsort(-test.outcomes.confidence, kind="stable"))


def suspect_labels(held_out: Scored) -> list[Disagreement]:
    """Of the training rows, those whose label a model that never saw them finds least likely."""
    known = np.flatnonzero(held_out.outcomes.known)
    return _listed(held_out, known[np.argsort(-held_out.outcomes.nll[known], kind="stable")])


def in_turns(found: Sequence[Disagreement], most: int) -> list[Disagreement]:
    """Each question's first, and then each one's second, so that no question fills the list. Nor does one group."""
    firsts: dict[tuple[str, int], Disagreement] = {}
    for row in found:
        firsts.setdefault((row.question, row.group), row)
    turns: defaultdict[str, Iterator[int]] = defaultdict(count)
    return sorted(firsts.values(), key=lambda row: next(turns[row.question]))[:most]


def _listed(scored: Scored, order: Indices) -> list[Disagreement]:
    outcomes, found = scored.outcomes, []
    for index in order[~outcomes.correct[order]][:MOST_DISAGREEMENTS]:
        record, decision, group = scored.cases[index]
        label, answer = (worded(decision.question, name) for name in (decision.label, outcomes.answer[index]))
        probability = round(float(outcomes.confidence[index]), 4)
        state = render_state(record.state)[:MOST_CELL_CHARACTERS]
        found.append(Disagreement(decision.id, label, answer, probability, record.source, record.line, state, group))
    return found


def write_disagreements(path: Path, found: list[Disagreement]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([Disagreement._fields[:-1], *(map(safe_cell, row[:-1]) for row in found)])
