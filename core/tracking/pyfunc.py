"""A released version as an MLflow pyfunc, which answers in the layout and the order of options that it learnt."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from deciderflow.core.params.data import as_text
from deciderflow.core.prompts import check_question
from deciderflow.core.questions import Question
from deciderflow.core.served_model import Asked, answer_all, in_learnt_order, open_scorer, own_questions
from deciderflow.core.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.versions import MANIFEST_FILE, Manifest


class ReleasedModel:
    def __init__(self, folder: Path) -> None:
        self._manifest = Manifest.read(folder / MANIFEST_FILE)
        self._questions = own_questions(folder)
        self._thresholds = Thresholds.read(folder / THRESHOLDS_FILE)
        self._scorer = open_scorer(folder, "auto")
        self._turn = threading.Lock()  # the server answers in threads, and the network holds one batch at a time

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        """Takes texts, or records with `state` or the columns that it was trained on, and perhaps `questions`."""
        asked = []
        for place, record in enumerate(_records(model_input)):
            try:
                asked.append(self._asked(record if isinstance(record, dict) else {"state": record}))
            except ValueError as error:
                raise MlflowException.invalid_parameter_value(f"Record {place}: {error}") from None
        with self._turn:
            answered = list(answer_all(self._scorer, self._thresholds, asked))
        version = self._manifest.version.name
        return [
            {"version": version, "answers": {name: each._asdict() for name, each in answers.items()}}
            for answers in answered
        ]

    def _asked(self, record: dict[str, Any]) -> Asked:
        columns, state = self._manifest.state, record.get("state")
        if isinstance(columns, list) and set(columns) <= set(record):
            state = {name: record[name] for name in columns}
        elif isinstance(columns, str):
            state = record.get(columns, state)
        if not as_text(state).strip():
            raise ValueError(f"it has no state. Send `state`{f', or the columns {columns}' if columns else ''}.")
        given = record.get("questions") or {}
        if not isinstance(given, dict) or not (given or self._questions):
            raise ValueError("`questions` must be an object with a question for each id.")
        questions = {name: Question.model_validate(each) for name, each in given.items()}
        for question in questions.values():
            check_question(question)
        return state if isinstance(state, dict | list) else as_text(state), in_learnt_order(questions, self._questions)


def _records(model_input: Any) -> list[Any]:
    """MLflow hands JSON over as a data frame or as arrays, by the request's form."""
    content = _plain(model_input.to_dict("records") if isinstance(model_input, pd.DataFrame) else model_input)
    if isinstance(content, dict) and content and all(isinstance(each, list) for each in content.values()):
        return [dict(zip(content, values, strict=True)) for values in zip(*content.values(), strict=True)]
    return content if isinstance(content, list) else [content]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def _load_pyfunc(path: str) -> ReleasedModel:
    """MLflow calls it by this name."""
    return ReleasedModel(Path(path))
