"""`predict --review`: a file's decisions go to the review store, and clear by the live certificate."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash
from deciderflow.core.ids import id_in
from deciderflow.core.text import counted, normalise, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.table import Row, Table
from deciderflow.feedback.database import StoreError
from deciderflow.feedback.decisions import find_decisions, state_of
from deciderflow.feedback.destinations import DECISION_ID
from deciderflow.feedback.mangled_ids import is_rounded
from deciderflow.models.answers import Answer, Asked
from deciderflow.monitoring.labelling import try_upkeep
from deciderflow.monitoring.status import review_status
from deciderflow.serving.model import Model
from deciderflow.serving.review import Reviewer

log = logging.getLogger(__name__)

Answers = dict[str, Answer]
ROWS_AT_ONCE = 500


class ReviewedFile:
    def __init__(self, workspace: Workspace, model: str, file: Path) -> None:
        self._reviewer, self._file, self._began = Reviewer(workspace, model), file, time.time()
        self.id_column = self._reviewer.id_column
        self._counts, self._first_clash = Counter[str](), 0

    def check(self, table: Table, ask: Callable[[Row], Asked]) -> None:
        """A pass over all the rows, so that a mistake far down the file stops it before any decision is kept."""
        if self.id_column and normalise(self.id_column) not in map(normalise, table.columns):
            log.warning("%s lacks %s, so its rows get ids of their own.", table.name, quoted(self.id_column))
        for row in table.rows:
            if ask(row)[1]:
                self._own_id(row)

    def decide(
        self, model: Model, answered: Iterable[tuple[tuple[Row, Asked], Answers]]
    ) -> Iterator[tuple[Row, Answers, dict[str, JsonValue]]]:
        """A row with no id gets one from the file's contents and its place, so the same file is the same decisions."""
        prefix, pending = file_hash(self._file)[:16], enumerate(answered, 1)
        while part := list(islice(pending, ROWS_AT_ONCE)):
            decided = {
                place: (self._own_id(row) or f"{prefix}-{place}", row.cells, asked, found)
                for place, ((row, asked), found) in part
                if found
            }
            results = iter(self._reviewer.decide(model, list(decided.values())) if decided else [])
            stored = self._stored({id for id, *_ in decided.values()})
            for place, ((row, (state, _)), found) in part:
                if found:
                    id = decided[place][0]
                    is_kept = self._count(row, state, stored.get(id))
                    yield row, next(results), {DECISION_ID: id} if is_kept or self.id_column == DECISION_ID else {}
                else:
                    yield row, found, {}

    def finish(self) -> None:
        """Once the answers are written. There may be no server to do the upkeep."""
        counts, review = self._counts, self._reviewer.review
        if counts["new"]:
            log.info("Kept %s in the review store.", counted(counts["new"], "decision"))
        if counts["earlier"]:
            log.info("The store had %s already. Those clear only if they did then.", counted(counts["earlier"], "row"))
        if counts["clash"]:
            log.warning(
                "Did not keep %s with the id of another message, the first at line %d. Those never clear. "
                "`data.id` must name a column in which each message has its own value.",
                *(counted(counts["clash"], "row"), self._first_clash),
            )
        if counts["lost"]:
            log.warning(
                "The store did not take %s, so none of those clears. Give the file again once it works.",
                counted(counts["lost"], "row"),
            )
        else:
            try_upkeep(review)
            log.info("\n%s", review_status(review).describe())

    def close(self) -> None:
        self._reviewer.review.store.close()

    def _own_id(self, row: Row) -> str | None:
        try:
            if (id := id_in(row.cells, self.id_column)) and is_rounded(id):
                raise ValueError(f"a spreadsheet has rounded it to {id}, so export the ids as text")
        except ValueError as error:
            column = quoted(self.id_column or "")
            raise UserError(
                f"{self._file}, line {row.line}: {column} holds no id: {error}. Nothing was kept."
            ) from None
        return id

    def _stored(self, ids: set[str]) -> Mapping[str, tuple[JsonValue, float]]:
        """The state and the time of those that the store has."""
        with suppress(StoreError), self._reviewer.review.store.reading() as connection:
            return {id: (state_of(row), row.time) for id, row in find_decisions(connection, ids).items()}
        return {}

    def _count(self, row: Row, state: JsonValue, stored: tuple[JsonValue, float] | None) -> bool:
        """Whether its id names this very message in the store."""
        if stored and stored[0] == state:
            self._counts["earlier" if stored[1] < self._began else "new"] += 1
            return True
        self._counts["clash" if stored else "lost"] += 1
        self._first_clash = self._first_clash or row.line * bool(stored)
        return False
