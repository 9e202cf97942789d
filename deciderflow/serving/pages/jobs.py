"""What the owner starts from a page. A job runs commands, since a server imports neither DVC nor MLflow."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryFile

from deciderflow.core.processes import ESCAPES, Child
from deciderflow.core.workspace import Workspace
from deciderflow.serving.server.access import KEY_VARIABLE

MOST_BYTES = 2**20
NEWS_SECONDS = 86_400


@dataclass
class Job:
    """It starts when it is made. Its commands run one after another, up to the first that fails."""

    workspace: Workspace
    title: str
    commands: Sequence[Sequence[str]]
    status: int | None = None  # the last command's, once it has ended
    started: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        self._output = TemporaryFile()  # noqa: SIM115 - it lasts as long as the job is shown
        threading.Thread(target=self._run, daemon=True, name="job").start()

    @property
    def is_running(self) -> bool:
        return self.status is None

    @property
    def is_news(self) -> bool:
        """A failure stays so, until the next job."""
        return self.status != 0 or time.time() - self.started < NEWS_SECONDS

    @property
    def output(self) -> str:
        size = os.fstat(file := self._output.fileno()).st_size
        text = ESCAPES.sub("", os.pread(file, MOST_BYTES, max(0, size - MOST_BYTES)).decode(errors="replace"))
        return "\n".join(line.rpartition("\r")[2] for line in text.strip().split("\n"))

    def _run(self) -> None:
        environment = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
        status = 1
        try:
            for words in self.commands:
                command = ["deciderflow.cli", *words]
                with Child(
                    command, environment | {"PYTHONUNBUFFERED": "1"}, self.workspace.root, self._output.fileno()
                ) as child:
                    if status := child.process.wait():
                        return
        finally:
            self.status = status
