"""The guard: how like the training data a state is. An out-of-scope message is far from all of it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from safetensors.numpy import load_file

from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.language import texts_of
from deciderflow.data.prompts import render_state
from deciderflow.data.records import UNKNOWN, Record, fixed_questions, group_numbers, random_subset
from deciderflow.data.tables.schema import SCHEMA_FILE, Schema, learn_schema
from deciderflow.models.sentences.embedder import Embedder, open_embedder
from deciderflow.models.sentences.inputs import state_vectors
from deciderflow.models.sentences.vectors import Matrix, save_tensors, similarities

GUARD_FILE = "guard.safetensors"
GUARD_FOLDER = "guard"  # where a model that is no sentence encoder keeps one
MOST_REFERENCES = 20_000
NEVER = -2.0  # below any familiarity
UNREADABLE = -4.0  # below any floor, and held back even where there is none


@dataclass(frozen=True)
class References:
    """The training rows, as the guard knows them."""

    known: Matrix
    usual: Matrix  # the familiarity of ordinary rows that are not among them
    out_of_scope: dict[str, Matrix]  # by question: the rows labelled (none)
    answers: dict[str, NDArray[np.intp]]  # by fixed choice or score: each known row's label, by its place, or UNKNOWN

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        questions: Mapping[str, Question],
        vectors: Matrix,
        held_out: int,
        doubts: Matrix | None = None,
    ) -> "References":
        """The encoder has not learnt from the first `held_out` records. `doubts` are theirs, as held out."""
        out_of_scope = defaultdict(list)
        answers = {
            name: np.full(len(records), UNKNOWN) for name, question in questions.items() if question.type != "noul"
        }
        for index, record in enumerate(records):
            for decision in record.decisions:
                if decision.answer == UNKNOWN:
                    out_of_scope[decision.id].append(index)
                elif decision.id in answers:
                    answers[decision.id][index] = decision.answer
        fitting = [
            index
            for index, record in enumerate(records)
            if any(decision.answer != UNKNOWN for decision in record.decisions)
        ]
        known = np.array(fitting, int)[random_subset(len(fitting), MOST_REFERENCES, 0)]
        groups, asked = group_numbers(records)[known], known[known < held_out]
        usual = [
            np.where(groups[: len(asked)][block, None] == groups, NEVER, found).max(1)
            for block, found in similarities(vectors[asked], vectors[known])
        ]
        return cls(
            vectors[known],
            np.concatenate([np.empty(0), *usual], dtype=np.float32) - (0 if doubts is None else doubts[asked]),
            {name: vectors[rows] for name, rows in out_of_scope.items()},
            {name: labels[known] for name, labels in answers.items()},
        )

    @classmethod
    def read(cls, folder: Path) -> "References":
        tensors = load_file(folder / GUARD_FILE)
        out_of_scope, answers = (
            {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
            for start in ("none/", "answers/")
        )
        return cls(tensors["known"], tensors["usual"], out_of_scope, answers)

    def write(self, folder: Path) -> None:
        out_of_scope = {f"none/{name}": rows for name, rows in self.out_of_scope.items()}
        answers = {f"answers/{name}": labels for name, labels in self.answers.items()}
        save_tensors({"known": self.known, "usual": self.usual, **out_of_scope, **answers}, folder / GUARD_FILE)


@dataclass(frozen=True)
class Guard:
    embedder: Embedder
    references: References
    # From 0 to 1: how far the rows around a vector are from agreeing on an answer. It tells an out-of-scope message
    # that lies between the classes, which the distance alone does not.
    doubts: Callable[[Matrix], Matrix] | None = None
    schema: Schema = field(default_factory=Schema)

    def vectors(self, states: Sequence[JsonValue]) -> Matrix:
        """As the references are: of their texts, or in a table with none, of their cells."""
        return state_vectors(self.embedder, self.schema, states)

    def floor(self, share: float) -> float | None:
        """The familiarity below which this share of ordinary messages falls."""
        usual = self.references.usual
        return round(float(np.quantile(usual, share, method="lower")) - 1e-4, 4) if share and len(usual) else None

    def readable(self, states: Sequence[JsonValue]) -> list[bool]:
        """Whether each state's own texts can be read, and its other cells are within reach of training's."""
        can_read = cache(self.embedder.network.windowing.can_read)  # a state comes once for each question
        if (schema := self.schema).columns:
            pairs = ((state, schema.text(state) * schema.has_text) for state in states)
            return [
                not schema.misfits(state) and (not any(map(str.isalpha, text)) or can_read(text))
                for state, text in pairs
            ]
        # Its keys and its numbers would flatter it.
        return [can_read("\n".join(texts_of(state)).strip() or render_state(state)) for state in states]

    def familiarity(self, asked: Sequence[tuple[JsonValue, str]]) -> Matrix:
        """The cosine to the nearest training row, less the doubt. NEVER where that row is (none) for the question."""
        texts = [render_state(state) for state, _ in asked]
        states = {text: state for text, (state, _) in zip(texts, asked, strict=True)}
        places, vectors = {text: place for place, text in enumerate(states)}, self.vectors(list(states.values()))
        nearest = _nearest(vectors, self.references.known)
        usual = nearest - self.doubts(vectors) if self.doubts else nearest
        by_question = {
            # A row may be out of scope for one question and known to another, so a tie counts.
            name: np.where(_nearest(vectors, rows) >= nearest - 1e-5, NEVER, usual)
            for name, rows in self.references.out_of_scope.items()
        }
        found = [by_question.get(name, usual)[places[text]] for text, (_, name) in zip(texts, asked, strict=True)]
        return np.where(self.readable([state for state, _ in asked]), np.array(found), np.float32(UNREADABLE))


def open_guard(folder: Path, device: str, workspace: Workspace | None) -> Guard:
    return Guard(open_embedder(folder, device, workspace), References.read(folder), schema=Schema.of(folder))


def write_guard(workspace: Workspace, encoder: Base, device: str, folder: Path) -> None:
    """For a model that is no sentence encoder itself: a guard with one of its own, in the model's `folder`."""
    # An export answers without torch and pyarrow.
    from deciderflow.data.record_files import learnt_records
    from deciderflow.models.sentences.network import base_network

    records = learnt_records(workspace)
    network = base_network(workspace, encoder, TrainingRun.of(workspace.train).model.max_state_tokens, device)
    records = [records[index] for index in random_subset(len(records), MOST_REFERENCES, 0)]
    schema = learn_schema(records)
    vectors = state_vectors(Embedder(network, workspace), schema, [record.state for record in schema.settled(records)])
    network.save(folder / GUARD_FOLDER)
    schema.write(folder / GUARD_FOLDER / SCHEMA_FILE)
    References.of(records, fixed_questions(workspace).questions, vectors, len(records)).write(folder / GUARD_FOLDER)


def _nearest(vectors: Matrix, rows: Matrix) -> Matrix:
    return np.concatenate([found.max(1, initial=-1) for _, found in similarities(vectors, rows)])
