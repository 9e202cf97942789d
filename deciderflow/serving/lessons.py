"""The messages that would teach most, for the review page. Choosing takes seconds, so it goes on in the background."""

import logging
import random
import threading
import time
from collections.abc import Iterator
from functools import partial

from sqlalchemy import exists, func, select

from deciderflow.core.errors import UserError
from deciderflow.core.params.sources import data_files
from deciderflow.core.text import state_key
from deciderflow.data.forgotten import ForgottenList
from deciderflow.data.tables.schema import Schema, settled_reader
from deciderflow.data.tables.table import open_states
from deciderflow.feedback.decisions import POOL_PREFIX, Case, stream_decisions
from deciderflow.feedback.suggestions import useful_indexes
from deciderflow.feedback.tables import accounts, decisions
from deciderflow.feedback.teaching import state_for
from deciderflow.feedback.traffic import Released, random_sample
from deciderflow.models.answers import answer_all
from deciderflow.monitoring.claims import HELD, can_teach, least_sure
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_rule import POOL

log = logging.getLogger(__name__)

CHOSEN = 100
SHORTLIST = {"encoder": 3000, "decoder": 200}
FEW = 200  # with fewer decisions left to label, the rows that no person has labelled join them
ROWS_AT_ONCE = 256
REST_SECONDS = 30


class Lessons:
    def __init__(self, review: Review) -> None:
        self._review = review
        self._useful: list[int] = []
        self._chosen_by = ""
        self._thread = threading.Thread()
        self._rests_until = 0.0

    @property
    def is_busy(self) -> bool:
        return self._thread.is_alive()

    def useful(self) -> list[int]:
        """The decisions' numbers, the best first, as far as they are known."""
        if not self.is_busy and time.monotonic() >= self._rests_until:
            self._thread = threading.Thread(target=self._keep_up, daemon=True, name="lessons")
            self._rests_until = time.monotonic() + REST_SECONDS
            self._thread.start()
        return self._useful

    def _keep_up(self) -> None:
        review = self._review
        try:
            newest = review.roles.both[-1]
            model = Released(newest.version, newest.folder)  # with a scorer of this thread's own
            self._take_in_pool()
            with review.store.reading() as connection:
                left = select(func.count()).where(decisions.c.number.in_(self._useful), can_teach(review))
                if model.version.key == self._chosen_by and (connection.scalar(left) or 0) > 6 * HELD:
                    return
                rows = least_sure(review, connection, SHORTLIST[model.folder.kind])
            if rows:
                states = [state_for(row, model.manifest.state) for row in rows]
                best = useful_indexes(review.workspace, model, states, CHOSEN)
                self._useful, self._chosen_by = [rows[index].number for index in best], model.version.key
        except UserError as error:
            log.warning("The most useful messages cannot be chosen just now. %s", error)

    def _take_in_pool(self) -> None:
        """As decisions that clear nothing. Not after a withdrawal, since old messages must not bring the rule back."""
        review, roles = self._review, self._review.roles
        if not (roles.params.data.unlabelled or roles.params.data.model_labelled):
            return
        with review.store.reading() as connection:
            left = len(connection.execute(select(decisions.c.number).where(can_teach(review)).limit(FEW)).all())
            if (
                left == FEW
                or roles.index.withdrawals
                or connection.scalar(select(exists().where(accounts.c.was_withdrawn)))
            ):
                return
        model = Released(roles.champion.version, roles.champion.folder)
        # Files are often sorted by subject, and the newest decisions set the threshold.
        cases = random_sample(self._new_cases(model), POOL, str(random.random()))
        for start in range(0, len(cases), ROWS_AT_ONCE):
            part = cases[start : start + ROWS_AT_ONCE]
            answers = list(
                answer_all(model.scorer, roles.fixed(model), [(case.state, model.questions) for case in part])
            )
            with review.store.writing() as connection:
                review.keep(connection, model.version, part, answers, may_clear=False)

    def _new_cases(self, model: Released) -> Iterator[Case]:
        review, columns = self._review, model.manifest.state
        known = {state_key(state_for(row, columns)) for row in stream_decisions(review.store)}
        forgotten = ForgottenList.of(review.workspace.root)
        root, data = review.workspace.root, review.roles.params.data
        for name in (*data_files(root, data.unlabelled), *data_files(root, data.model_labelled)):
            table, state = (opened := partial(open_states, root / name, columns, model.manifest.columns, name))()
            state_of = settled_reader(Schema.of(model.folder.path), table.state_reader(state), lambda: opened()[0])
            for row in table.rows:
                if (
                    (found := state_of(row)) is not None
                    and (key := state_key(found)) not in known
                    and not forgotten.has(row.cells, found)
                ):
                    known.add(key)
                    yield Case(f"{POOL_PREFIX}{key:016x}", row.cells, found)
