"""DVC's commands, and git's, in a workspace."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.gitignore import ignore_in_git

# -P: a file of the user's in the workspace must not stand in for a module.
DVC = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock"]


def track_data(folder: Path, files: Iterable[Path]) -> None:
    """`dvc add` the files, which are absolute or start at the current folder. DVC refuses those that git has."""
    names = [str(Path(file).resolve().relative_to(folder.resolve())) for file in files]
    names = [
        name for name in names if not git(folder, "--literal-pathspecs", "ls-files", "--error-unmatch", "--", name)
    ]
    if not names:
        return
    command = [*DVC, "add", "--", *names]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"DVC could not track {', '.join(names)}:\n{done.stderr.strip()}")
    for path in (folder / name for name in names):
        ignore_in_git(path.parent, ["/" + re.sub(r"[][!*#?\\]", r"\\\g<0>", path.name)])


def git(folder: Path, *arguments: str) -> bool:
    """Whether it worked. A workspace can do without git."""
    if not shutil.which("git"):
        return False
    return not subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).returncode
