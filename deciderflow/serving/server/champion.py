"""The model in service. A new champion is opened and tried aside, and only then takes its place."""

import gc
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from deciderflow.core.console import Complaint
from deciderflow.core.environment import release_free_pages
from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index, index_stamp
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.serving.model import Model

if TYPE_CHECKING:
    from deciderflow.monitoring.status import Status

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 0.5, 10
WARM_UP_QUESTION = {"type": "noul", "instructions": "Is this a trial?"}


class Served:
    def __init__(
        self,
        model: Model,
        workspace: Workspace | None = None,
        status: "Callable[[], Status] | None" = None,
        *,
        pinned: bool = False,
    ) -> None:
        """It follows a workspace's withdrawals, and unless `pinned` its champion. `status` reads what holds there."""
        self._is_pinned = pinned
        self.status = status
        self.model = _tried(model)
        self._version = model.released
        self.workspace = workspace
        self._complaint = Complaint(log)

    @contextmanager
    def following(self) -> Iterator[None]:
        ended = threading.Event()

        def follow(workspace: Workspace) -> None:
            seen, retry_at = None, math.inf
            while not ended.wait(POLL_SECONDS):
                if (stamp := index_stamp(workspace)) != seen or time.monotonic() > retry_at:
                    seen, retry_at = stamp, math.inf if self._swap(workspace) else time.monotonic() + RETRY_SECONDS

        if self.workspace:
            threading.Thread(target=follow, args=[self.workspace], daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _swap(self, workspace: Workspace) -> bool:
        """Whether the champion is now in service."""
        try:
            self.model.follow_withdrawals()
            if self._is_pinned:
                return True
            champion = Index.of(workspace).require("champion")
            if champion != self._version:
                self.model = _tried(Model(ModelFolder(champion.folder(workspace))))
                self._version = champion
                log.info("Now serving %s.", champion.name)
                gc.collect()
                release_free_pages()
        except Exception as error:  # however it is damaged, the old one goes on
            self._complaint.tell(f"The new champion cannot be served, so {self.model.version} stays. {error}")
            return False
        self._complaint.end()
        return True


def _tried(model: Model) -> Model:
    """The first answer is also the slowest."""
    questions = {} if model.questions else {"q": WARM_UP_QUESTION}
    (answers,) = model.predict([{"state": "A trial.", "questions": questions}])
    if not all(math.isfinite(answer.probability) for answer in answers.values()):
        raise UserError(f"{model.folder.path} is damaged: its probabilities are no numbers. Restore it.")
    return model
