"""Review with no model running: answers are made up, and a label says whether each was right."""

import itertools
import os
import random
import uuid

import psycopg
import pytest

from deciderflow.feedback.decisions import Case
from deciderflow.models.answers import Answer
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.status import review_status

RIGHT, WRONG = "billing", "shipping"


def new_database():
    if not (server := os.environ.get("DECIDERFLOW_TEST_POSTGRES")):
        pytest.skip("needs PostgreSQL: set DECIDERFLOW_TEST_POSTGRES to a server's URL, with no database")
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')} STRATEGY WAL_LOG")
    return f"{server}/{name}"


class Desk:
    """A helpdesk whose every message gets the answer RIGHT."""

    def __init__(self, workspace, fixed=False):
        self.workspace, self.review, self._fixed = workspace, Review(workspace), fixed
        self._numbers, self._noise = itertools.count(), random.Random(0)

    def send(self, count=0, ids=None, state="message", probability=None):
        """Whether each cleared, by id."""
        ids = ids or [f"t{next(self._numbers)}" for _ in range(count)]
        cases = [Case(id, {"text": f"{state} {id}"}, f"{state} {id}") for id in ids]
        scores = [probability or 1 - 0.2 * self._noise.random() ** 2 for _ in ids]
        answers = [{"team": Answer(RIGHT, score, self._fixed, {})} for score in scores]
        found = self.review.decide(self.review.roles.champion.version, cases, answers)
        return dict(zip(ids, (answer["team"].clears for answer in found), strict=True))

    def label(self, ids, option=RIGHT, blind=True):
        receipt = self.review.label({"id": id, "answers": {"team": option}, "blind": blind} for id in ids)
        assert not receipt.errors

    def checks(self, limit=1000):
        return [check.id for check in self.review.checks(limit)]

    def grant(self):
        """Returns the labels that it took."""
        for count in range(200):
            if self.team.state == "certified":
                return count
            self.label(self.checks(1))
        raise AssertionError("no grant")

    @property
    def team(self):
        return review_status(self.review).questions["team"]
