"""Review with real models and no server: the champion answers, and a message's own word gives its label."""

import random
import subprocess
import sys
from contextlib import contextmanager

import psutil
from sqlalchemy import select

from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import lease_file
from deciderflow.core.processes import identity
from deciderflow.feedback.decisions import Case
from deciderflow.feedback.tables import events
from deciderflow.models.answers import answer_all
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.live import Review
from deciderflow.registry.releases import Releases
from support.weeks import WORDS


def traffic(count, classes, start):
    """Texts by id, which holds the text. Their numbers are new to the models, and short enough to pass the guard."""
    pick = random.Random(start)
    texts = [f"{pick.randrange(200, 1000)} {' '.join([WORDS[pick.choice(classes)]] * 3)}" for _ in range(count)]
    return {f"{number}: {text}": text for number, text in enumerate(texts, start)}


def team_of(text):
    return next(team for team, word in WORDS.items() if word in text)


def set_roles(workspace, champion, challenger=None):
    releases = Releases(workspace)
    releases.set_champion(releases.index.require(champion))
    if challenger:
        releases.set_challenger(releases.index.require(challenger))
    releases.save_index()


class Helpdesk:
    def __init__(self, workspace):
        self.workspace, self.review, self._sent = workspace, Review(workspace), 0

    def send(self, count, classes=tuple(WORDS)):
        """Whether each cleared, by id."""
        texts, roles = traffic(count, classes, self._sent), self.review.roles
        self._sent += count
        model = roles.champion
        answers = answer_all(model.scorer, roles.fixed(model), [(text, model.questions) for text in texts.values()])
        found = self.review.decide(
            model.version, [Case(id, {"text": text}, text) for id, text in texts.items()], list(answers)
        )
        return {id: answer["team"].clears for id, answer in zip(texts, found, strict=True)}

    def label(self, ids, truth=team_of, blind=True):
        assert not self.review.label({"id": id, "answers": {"team": truth(id)}, "blind": blind} for id in ids).errors

    def check(self, most=300, truth=team_of):
        """Label the checks until none is left. Returns how many."""
        upkeep.tend(self.review)
        count = 0
        while count < most and (drawn := self.review.checks(10)):
            self.label([check.id for check in drawn], truth)
            count += len(drawn)
        return count

    @property
    def roles(self):
        index = Index.of(self.workspace)
        return index.champion, index.challenger

    def events(self, kind):
        with self.review.store.reading() as connection:
            return connection.scalars(select(events.c.version).where(events.c.kind == kind)).all()


@contextmanager
def another_run(workspace):
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as run:
        lease_file(workspace).write_text(identity(psutil.Process(run.pid)))
        yield
