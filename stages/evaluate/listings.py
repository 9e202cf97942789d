"""The files with a line for each decision."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deciderflow.core.artifacts.evidence import Prediction
from deciderflow.core.data.row_files import safe_cell
from deciderflow.core.prompts import render_state
from deciderflow.stages.evaluate.assessment import Scored
from deciderflow.stages.evaluate.outcomes import worded

DISAGREEMENTS_FILE = "disagreements.csv"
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
    outcomes = test.outcomes
    order = np.argsort(-outcomes.confidence, kind="stable")
    found = []
    for index in order[~outcomes.correct[order]][:MOST_DISAGREEMENTS]:
        record, decision, _ = test.cases[index]
        label, answer = (worded(decision.question, name) for name in (decision.label, outcomes.answer[index]))
        probability = round(float(outcomes.confidence[index]), 4)
        state = render_state(record.state)[:MOST_CELL_CHARACTERS]
        found.append(Disagreement(decision.id, label, answer, probability, record.source, record.line, state))
    return found


def write_disagreements(path: Path, found: list[Disagreement]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([Disagreement._fields, *(map(safe_cell, row) for row in found)])
