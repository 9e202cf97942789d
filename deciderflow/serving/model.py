"""A model in use. Opening one and answering with it imports none of Prefect, DVC and MLflow."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import INDEX_FILE, RELEASES, Index, index_stamp, last_release, without_refuted
from deciderflow.core.params import last_section
from deciderflow.core.questions import Layout, Question
from deciderflow.core.text import MAX_DEPTH, as_text, listed, normalise, whole_characters
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import format_answer, question_of
from deciderflow.data.tables.schema import Settler
from deciderflow.data.tables.table import State, is_empty_state, state_columns, trained_state
from deciderflow.models.answers import Answer, Asked, in_learnt_order
from deciderflow.models.folder import ModelFolder
from deciderflow.models.opening import open_scorer
from deciderflow.models.renamed import Renamed, aliases_of

Questions = Mapping[str, Mapping[str, Any]]

NO_IMAGES = "this model reads no images, so it would answer without them. Leave `assets` out."


def load(path: str | os.PathLike[str], version: str | int | None = None, *, device: str = "auto") -> "Model":
    """Open a workspace's champion or the `version` named, or a version's folder, or an export.

    `device` is `auto`, `cpu`, `cuda` or `mps`.
    """
    root = Path(path).expanduser().absolute()
    if ModelFolder(root).is_model:
        if version is not None:
            raise UserError(f"{path} is one model, with no versions to choose from. Name its workspace, or no version.")
        around = Workspace(root.parent.parent)
        return Model(ModelFolder(root), device=device, workspace=around if around.model == root else None)
    workspace = Workspace(root)
    if not (workspace.params_file.is_file() or (root / INDEX_FILE).is_file()):
        raise UserError(f"{path} is no workspace and no model. Name a workspace, a version's folder or an export.")
    chosen = Index.of(workspace).require(str(version or "champion"))
    return Model(ModelFolder(chosen.folder(workspace)), device=device)


class FieldError(ValueError):
    def __init__(self, place: tuple[str, ...], reason: str) -> None:
        super().__init__(f"{'.'.join(map(str, place))}: {reason}")
        self.place, self.reason = place, reason


class Model:
    """A model that is ready to answer. Get one from `load`. Threads may share it."""

    def __init__(self, folder: ModelFolder, *, device: str = "auto", workspace: Workspace | None = None) -> None:
        manifest = folder.manifest
        self.version = manifest.version.name if manifest else None
        """Such as `v3`, or None for a model that was never released."""
        self.released = manifest.version if manifest else None
        self.folder = folder
        self.written = date.fromtimestamp(folder.path.stat().st_mtime)
        self.state_columns = trained_columns(workspace, folder)[0]
        conventions = lineage.conventions if (lineage := folder.lineage) else Conventions()
        self.max_state_tokens = conventions.max_state_tokens
        self.layout: Layout | None = conventions.layout if folder.kind == "decoder" else None
        self._questions = folder.questions
        self.renamed = Renamed(self._questions, aliases_of(folder))
        self._meanings = {question.meaning for question in self._questions.values()}
        self._thresholds = thresholds_of(workspace, folder)
        self._scorer = open_scorer(folder, device, self._thresholds)
        self._stamp: object = None
        place = folder.path.resolve().parent
        self._home = Workspace(place.parent) if self.released and place.name == RELEASES else None
        self._turn = threading.Lock()  # the network holds one batch at a time

    @property
    def questions(self) -> dict[str, dict[str, Any]]:
        """The questions that it was trained on, by id, as `system_one` takes them."""
        return {name: question.request() for name, question in self.renamed.questions.items()}

    def predict(self, records: Any) -> list[dict[str, Answer]]:
        """For each record, the answer to each question, by its id.

        `records` is a list of texts, a list of dictionaries, or a data frame. A dictionary or a row has the columns
        that the model was trained on, or `state`. It may bring `questions` of its own.
        """
        self.follow_withdrawals()
        content = plain(list(records) if isinstance(records, Iterator) else records)
        listing = content if isinstance(content, list) else [content]
        asked, read = [], self.reader(listing)
        for place, record in enumerate(listing):
            try:
                asked.append(read(record))
            except ValueError as error:
                raise UserError(f"Record {place}: {error}") from None
        return list(map(self.unless_paused, self.answer_batch(asked)))

    def system_one(self, state: Any, questions: Questions) -> dict[str, Any]:
        """As decider-ai's call of this name, with `clears` in each answer. The state is read as `predict` reads it."""
        self.follow_withdrawals()
        try:
            asked = self.read_record(plain({"state": state, "questions": questions}))
        except ValueError as error:
            raise UserError(str(error)) from None
        return self.render(asked, self.unless_paused(self.answer_batch([asked])[0]), "clears")

    @property
    def name(self) -> str:
        """As decider-ai's responses give it."""
        return f"decider-{self._scorer.config.get('version', 'dev')}"

    @property
    def runtime(self) -> str:
        """What computes it, and in which precision."""
        return f"{self._scorer.runtime}, {self._scorer.precision}"

    def render(self, asked: Asked, answers: Mapping[str, Answer], clears: str) -> dict[str, Any]:
        """A response of /v1/systemone, with whether each answer clears under the key `clears`."""
        state, questions = asked
        with self._turn:
            tokens = self._scorer.input_tokens(state, questions.values())
        return {
            "model": self.name,
            "answers": {
                name: format_answer(questions[name], list(answer.probabilities.values())) | {clears: answer.clears}
                for name, answer in answers.items()
            },
            "usage": {"input_tokens": tokens, "output_tokens": 0},
        }

    def answer_batch(self, records: Iterable[Asked]) -> list[dict[str, Answer]]:
        """The answers to records that are read already."""
        with self._turn:
            return list(self.answer_all(records))

    def answer_all(self, records: Iterable[Asked]) -> Iterator[dict[str, Answer]]:
        """Streams the answers to records that are checked already."""
        return self.renamed.answer_all(self._scorer, self._thresholds, records)

    def similarities(self, state: JsonValue, others: Sequence[JsonValue]) -> list[float] | None:
        """The cosine of a state to each of the others. None for a model with no guard."""
        if (guard := self._scorer.guard) is None:
            return None
        with self._turn:
            vectors = guard.vectors([state, *others])
        return list((vectors[1:] @ vectors[0]).tolist())

    def misfits(self, state: JsonValue) -> list[str]:
        """A phrase for each cell that keeps an answer from clearing, such as a number far outside training."""
        return guard.schema.misfits(state) if (guard := self._scorer.guard) else []

    def reader(self, records: Sequence[Any]) -> Callable[[Any], Asked]:
        """`read_record` for records that came together, whose other cells may settle how to read `01/02/2024`."""

        def states() -> Iterator[JsonValue]:
            for record in records:
                with suppress(ValueError):
                    yield self._as_written(record)[0]

        return partial(self.read_record, settler=Settler(self._scorer.schema, states))

    def read_record(self, record: Any, settler: Settler | None = None) -> Asked:
        """Its state and its questions. Raises ValueError for one that this model cannot answer."""
        state, questions = self._as_written(record)
        return (settler or Settler(self._scorer.schema, lambda: [state]))(state), questions

    def _as_written(self, record: Any) -> Asked:
        record = record if isinstance(record, dict) else {"state": record}
        cells, columns = {str(name): value for name, value in record.items()}, self.state_columns
        # A table may have a column of that name.
        if "state" in cells and isinstance(assets := cells.get("assets"), dict) and assets:
            raise FieldError(("assets",), NO_IMAGES)
        questions = self.read_questions(cells.get("questions") or {})
        # A data frame gives every row the columns of all, with None where it had none.
        if is_empty_state(state := trained_state(cells, columns)):
            if state is None and columns and "state" not in cells:
                self._read_state(cells, self._questions)  # names the columns that it lacks
            state = self._read_state(cells.get("state"), questions)
        if is_empty_state(state):
            other = f", or the columns {columns}" if columns else ""
            raise ValueError(f"it has no state, or an empty one. Send `state`{other}.")
        return state, questions

    def trained_ids(self, asked: Mapping[str, Question]) -> dict[str, str]:
        """The id that each was trained under, for those that were."""
        asked = {name: self.renamed.learnt(question) for name, question in asked.items()}
        ids = {question.key: name for name, question in self._questions.items()}
        own = {name: name for name, question in asked.items() if self._questions.get(name) is question}
        return {name: ids[question.key] for name, question in asked.items() if question.key in ids} | own

    def follow_withdrawals(self) -> None:
        """Those in its workspace since it was opened, and the aliases there."""
        if not (self._home and self.released and self._thresholds):
            return
        if (stamp := index_stamp(self._home)) != self._stamp and stamp[0]:
            self.renamed.follow((index := Index.of(self._home)).aliases)
            self._thresholds, self._stamp = index.in_force(self.released, self._thresholds), stamp

    def unless_paused(self, answers: dict[str, Answer]) -> dict[str, Answer]:
        """Nothing clears while its workspace is paused."""
        if self._home and self._home.pause_file.exists():
            return {name: answer._replace(clears=False) for name, answer in answers.items()}
        return answers

    def has_learnt(self, question: Question) -> bool:
        return self.renamed.learnt(question).meaning in self._meanings

    def _read_state(self, state: Any, questions: Mapping[str, Question]) -> JsonValue:
        """An object with the trained columns is read as training read them, since the certificate is for that."""
        if not (isinstance(state, dict) and self.state_columns):
            return state if isinstance(state, dict | list) else as_text(state)
        cells, names = {str(name): value for name, value in state.items()}, state_columns(self.state_columns)
        present = set(map(normalise, cells))
        missing = [name for name in names if normalise(name) not in present]
        is_new = self._questions and not any(map(self.has_learnt, questions.values()))
        if is_new and (missing or len(cells) > len(names)):  # a new question may be about any part
            return state
        if (found := trained_state(cells, self.state_columns)) is not None:
            return found
        if len(missing) < len(names):
            raise ValueError(f"it lacks {listed(missing)}, which the model reads. Send null for an empty column.")
        return state

    def read_questions(self, given: Any) -> Mapping[str, Question]:
        """None given means the trained ones. Raises ValueError for one that this model cannot answer."""
        if not isinstance(given, Mapping) or not (given or self._questions):
            raise FieldError(("questions",), "give an object with a question for each id.")
        questions = {}
        for name, asked in given.items():
            try:
                questions[name] = question_of(asked)
                self._scorer.check(self.renamed.learnt(questions[name]))
            except (ValueError, UserError) as error:
                raise FieldError(("questions", name), str(error)) from None
        return in_learnt_order(questions and in_learnt_order(questions, self._questions), self.renamed.questions)


def plain(value: Any, depth: int = 0) -> Any:
    """What pandas and numpy hold, as a file of JSON would."""
    if depth > MAX_DEPTH + 2:
        raise UserError(f"A record is nested over the limit of {MAX_DEPTH} levels. Flatten it.")
    if hasattr(value, "columns"):  # a data frame
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(key) if isinstance(key, str) else key: plain(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner, depth + 1) for inner in value]
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, int | float | None):
        return value
    return whole_characters(value if isinstance(value, str) else str(value))


def trained_columns(workspace: Workspace | None, folder: ModelFolder) -> tuple[State, list[str] | None]:
    """`data.state` and `data.columns`. A version remembers them, since params.yaml may have moved on."""
    if manifest := folder.manifest:
        return manifest.state, manifest.columns
    data = last_section(workspace, "data") if workspace else {}
    return data.get("state"), data.get("columns")


def thresholds_of(workspace: Workspace | None, folder: ModelFolder) -> Thresholds | None:
    """Less the rules that its workspace's audits have withdrawn since."""
    if (thresholds := folder.thresholds) and (manifest := folder.manifest):
        around = Workspace(folder.path.resolve().parent.parent)
        is_release = folder.path.resolve().parent.name == RELEASES and (around.root / INDEX_FILE).is_file()
        return Index.of(around).in_force(manifest.version, thresholds) if is_release else thresholds
    if thresholds or workspace is None:
        return thresholds
    # The candidate's are in out/eval, once a run has gone to its end and until the next has made another model.
    last, both = last_release(workspace), (folder, ModelFolder(workspace.model))
    judged = last and all(model.run and model.hash == last.model_hash for model in both)
    if not judged or not (path := workspace.eval / THRESHOLDS_FILE).exists():
        return None
    withdrawals = Index.of(workspace).withdrawals
    return without_refuted(Thresholds.read(path), [gone for gone in withdrawals if gone.of_champion])
