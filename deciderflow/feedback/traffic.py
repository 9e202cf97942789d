"""A file of traffic, and a model's answers to it, in bounded memory."""

import hashlib
import heapq
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import JsonValue

from deciderflow.core.console import counting
from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import AnsweredRow, Audit
from deciderflow.core.formats.thresholds import SERVED_DECIMALS, THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import MANIFEST_FILE, Index, Manifest, Version
from deciderflow.core.questions import Question
from deciderflow.core.text import state_hash
from deciderflow.core.workspace import Workspace
from deciderflow.data.records import Record
from deciderflow.data.tables.schema import Schema, settled_reader
from deciderflow.data.tables.table import open_states
from deciderflow.feedback.store import audit_rows
from deciderflow.models.folder import ModelFolder
from deciderflow.models.opening import open_scorer
from deciderflow.models.scorer import Scorer
from deciderflow.models.seen_rows import lookup_hashes
from deciderflow.models.sentences.guard import UNREADABLE

Item = TypeVar("Item")

STATES_AT_ONCE = 2048


@dataclass(frozen=True)
class Released:
    """A version, opened to answer traffic."""

    version: Version
    folder: ModelFolder

    @classmethod
    def of(cls, workspace: Workspace, name: str = "champion") -> "Released":
        version = Index.of(workspace).require(name)
        if not (folder := ModelFolder(version.folder(workspace))).questions:
            raise UserError(f"{version.name} has no fixed questions, so there is no column for a person to fill in.")
        return cls(version, folder)

    @classmethod
    def to_audit(cls, workspace: Workspace) -> "Released":
        """The one that a draw is for."""
        return cls.of(workspace, "challenger" if Index.of(workspace).challenger else "champion")

    @classmethod
    def audited(cls, workspace: Workspace, audit: Audit) -> "Released | None":
        """The one that an audit was drawn for, if it is here. Its weights are unchecked, so it is not to answer."""
        version = audit.version
        return None if version.fault(workspace) else cls(version, ModelFolder(workspace.root / version.path))

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(self.folder.path / MANIFEST_FILE)

    @cached_property
    def questions(self) -> dict[str, Question]:
        return self.folder.questions

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds.read(self.folder.path / THRESHOLDS_FILE)

    @cached_property
    def scorer(self) -> Scorer:
        return open_scorer(self.folder, "auto")

    @cached_property
    def _seen(self) -> frozenset[int]:
        return frozenset(self.folder.seen_rows.tolist())

    def has_learnt(self, state: JsonValue) -> bool:
        return not self._seen.isdisjoint(lookup_hashes(Record(state, [])))

    def states(self, file: Path) -> Iterator[JsonValue]:
        """Those of any file that `predict` reads. Empty ones are left out."""
        table, state = open_states(file, self.manifest.state, self.manifest.columns)
        reopen = partial(open_states, file, self.manifest.state, self.manifest.columns)
        state_of = settled_reader(Schema.of(self.folder.path), table.state_reader(state), lambda: reopen()[0])
        return (found for found in map(state_of, table.rows) if found is not None)

    def answered(self, states: Iterable[JsonValue]) -> Iterator[AnsweredRow]:
        return answered_rows(self.scorer, self.folder.questions, self.thresholds.min_familiarity, states)


def answered_rows(
    scorer: Scorer, questions: Mapping[str, Question], floor: float | None, states: Iterable[JsonValue]
) -> Iterator[AnsweredRow]:
    pending = iter(counting(states, "Answered"))
    while chunk := list(islice(pending, STATES_AT_ONCE)):
        scored = iter(list(scorer.probabilities((state, asked) for state in chunk for asked in questions.values())))
        found = np.reshape(
            scorer.familiarity([(state, name) for state in chunk for name in questions]), (len(chunk), -1)
        )
        for state, familiarities in zip(chunk, found.tolist(), strict=True):
            answers = {}
            for (name, question), familiarity, shares in zip(questions.items(), familiarities, scored, strict=False):
                passes = familiarity > UNREADABLE if floor is None else familiarity >= floor
                answers[name] = question.names[shares.argmax()], round(float(shares.max()), SERVED_DECIMALS) * passes
            yield AnsweredRow(state=state, answers=answers, familiarity=min(familiarities))


def drawn_for_audits(workspace: Workspace, audits: Iterable[Audit]) -> set[int]:
    """The keys of the states that have labels, or are out being labelled."""
    with_rows = ((audit, audit_rows(workspace, audit)) for audit in audits)
    return {rows[place].key for audit, rows in with_rows for place in audit.drawn}


def random_sample(items: Iterable[Item], size: int, seed: str) -> list[Item]:
    """In a random order."""
    chance = random.Random(seed)
    return heapq.nsmallest(size, items, key=lambda _: chance.random())


class Digest:
    """Of the states that have passed, by which a file is known again after it has grown."""

    def __init__(self) -> None:
        self.rows = 0
        self._hash = hashlib.sha256()

    @property
    def value(self) -> str:
        return self._hash.hexdigest()

    def passing(self, states: Iterable[JsonValue]) -> Iterator[JsonValue]:
        for state in states:
            self.rows += 1
            self._hash.update(state_hash(state).to_bytes(8))
            yield state
