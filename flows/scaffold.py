"""What makes a folder a workspace, apart from its params.yaml and data."""

import logging
from collections.abc import Iterable
from pathlib import Path

from deciderflow.core.dvc import git
from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import UserError
from deciderflow.core.gitignore import ignore_in_git, restrict_git
from deciderflow.core.workspace import template

# Outside git, DVC writes no .gitignore, and a later `git init` would take its cache and the data.
IGNORED_BY_DVC = ["/config.local", "/tmp", "/cache"]


def create_workspace(folder: Path) -> None:
    """Write dvc.yaml, prefect.yaml, .gitignore and data/, and start DVC. Overwrites nothing."""
    pipeline = {folder / name: template(name).read_bytes() for name in ("dvc.yaml", "prefect.yaml")}
    for path, content in pipeline.items():
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} exists and belongs to another pipeline. Choose another folder.")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for path, content in pipeline.items():
        path.write_bytes(content)
    restrict_git(folder)
    if not (folder / ".dvc").is_dir():
        start_dvc(folder.resolve())
    ignore_in_git(folder / ".dvc", IGNORED_BY_DVC)


def start_dvc(folder: Path) -> None:
    switch_off_telemetry()
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.WARNING)
    git_root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if started := git_root is None and git(folder, "init"):  # DVC's experiments need one
        git_root = folder
    try:
        try:
            repo = Repo.init(str(folder), no_scm=git_root is None, subdir=git_root not in (None, folder))
        except DvcException:  # in a folder that git ignores
            repo = Repo.init(str(folder), no_scm=True)
    except DvcException as error:
        raise UserError(f"DVC cannot start in {folder}: {error}") from None
    with repo, repo.config.edit() as config:
        config["core"].update(analytics="false", check_update="false")
        if started:  # scripts unset this key after their own `git init`, which fails if it is absent
            config["core"]["no_scm"] = "false"


def commit_first(folder: Path, names: Iterable[str]) -> None:
    """In a repository of the workspace's own that has no commit, from which no experiment could start."""
    if (folder / ".git").is_dir() and not git(folder, "rev-parse", "HEAD"):
        present = [name for name in names if (folder / name).exists()]
        author = [] if git(folder, "var", "GIT_AUTHOR_IDENT") else ["-c", "user.name=deciderflow", "-c", "user.email="]
        git(folder, "--literal-pathspecs", "add", "--", *present)
        # The sample's rows are nobody's text, and .gitignore cannot tell them from the user's.
        git(folder, "--literal-pathspecs", "add", "--force", "--", *(name for name in present if "/" in name))
        git(folder, *author, "commit", "--no-gpg-sign", "--message", "Make a deciderflow workspace")
