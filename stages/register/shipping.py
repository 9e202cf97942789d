"""Hand the versions to DVC. Each has a .dvc file of its own, so no later run copies, hashes or deletes it."""

import logging
import subprocess
import sys

from deciderflow.core.artifacts.versions import RELEASES, Version
from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def track_versions(workspace: Workspace, versions: list[Version]) -> None:
    """Those that have no .dvc file yet. A failure is tried again at the next run."""
    root = workspace.root
    paths = [each.path for each in versions if not (root / f"{each.path}.dvc").exists() and not each.fault(workspace)]
    if not paths or not (root / ".dvc").is_dir():
        return
    # DVC writes none outside git, and a later `git init` would then take the weights.
    write_text(root / RELEASES / ".gitignore", "/v*/\n/.*.draft\n")
    command = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", "add", "--quiet", *paths]
    done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        log.warning(
            "DVC did not take %s, so `dvc push` will leave it behind. %s", ", ".join(paths), done.stderr.strip()
        )
