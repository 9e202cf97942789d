"""The labelled examples that are nearest to a state: of the training data, and of the review store."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.forgotten import FORGOTTEN_FILE
from deciderflow.data.prompts import render_state
from deciderflow.data.records import random_subset
from deciderflow.serving.model import Model

if TYPE_CHECKING:
    from deciderflow.monitoring.live import Review

MOST_REVIEWED = 2000  # the newest; the others join the training data
MOST_INDEXED, SHORTLIST, SHOWN = 20_000, 100, 5
CHARACTERS = 2000  # of each, that choose the shortlist


class Example(NamedTuple):
    state: JsonValue
    labels: dict[str, str]


class Examples:
    def __init__(self, workspace: Workspace, review: "Review | None") -> None:
        self._workspace, self._review, self._turn = workspace, review, threading.Lock()
        self._index: tuple[object, list[Example], Any] = None, [], None

    def nearest(self, model: Model, state: JsonValue) -> list[Example]:
        """Shared words make a shortlist, and the model's own vectors rank it."""
        from scipy.sparse import vstack

        with self._turn:
            learnt, counts = self._learnt()
        reviewed = list(self._reviewed())
        examples, counts = [*reviewed, *learnt], vstack([_counts([example.state for example in reviewed]), counts])
        if not examples:
            return []
        rarity = np.log((counts.shape[0] + 1) / (counts.getnnz(0) + 1))
        overlaps = (counts @ _counts([state]).multiply(rarity**2).T).toarray()[:, 0]
        found = {state_key(examples[index].state): examples[index] for index in np.argsort(-overlaps)[:SHORTLIST]}
        shortlist = list(found.values())
        if cosines := model.similarities(state, [example.state for example in shortlist]):
            shortlist = [shortlist[index] for index in np.argsort(cosines)[::-1]]
        today = self._review.roles.options.today if self._review else lambda question, label: label
        return [
            Example(own, {name: today(name, label) for name, label in labels.items()})
            for own, labels in shortlist[:SHOWN]
        ]

    def _reviewed(self) -> Iterator[Example]:
        if self._review:
            from deciderflow.feedback.decision_search import newest_labelled

            with self._review.store.reading() as connection:
                yield from (Example(*pair) for pair in newest_labelled(connection, MOST_REVIEWED))

    def _learnt(self) -> tuple[list[Example], Any]:
        workspace = self._workspace
        files = workspace.split("train"), workspace.split("validation"), workspace.root / FORGOTTEN_FILE
        stamp = [file.exists() and file.stat().st_mtime_ns for file in files]
        if stamp != self._index[0]:
            examples = list(self._read()) if all(stamp[:2]) else []
            self._index = stamp, examples, _counts([example.state for example in examples])
        return self._index[1:]

    def _read(self) -> Iterator[Example]:
        from deciderflow.data.record_files import open_split

        for records in (open_split(self._workspace, "train"), open_split(self._workspace, "validation")):
            for record in (records[int(index)] for index in random_subset(len(records), MOST_INDEXED, 0)):
                yield Example(record.state, {own.id: own.question.label_of(own.label) for own in record.decisions})


def _counts(states: list[JsonValue]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    words = HashingVectorizer(
        analyzer="char_wb", ngram_range=(4, 4), n_features=2**18, binary=True, alternate_sign=False
    )
    return words.transform([render_state(state)[:CHARACTERS] for state in states] or [""])[: len(states)]
