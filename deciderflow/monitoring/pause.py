"""The owner's pause. It is a file in the workspace, so every server and command sees it at once."""

import logging

from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def set_paused(workspace: Workspace, paused: bool) -> None:
    if not paused:
        workspace.pause_file.unlink(missing_ok=True)
        log.info("Resumed. Answers clear again, as far as their certificates allow.")
        return
    workspace.local.mkdir(exist_ok=True)
    if not workspace.pause_file.exists():  # its time says since when
        workspace.pause_file.touch()
    log.info("Paused. This workspace still answers, and nothing clears. Exports go on. To end it: deciderflow resume")
