"""All that is taken from DVC beyond its commands and its documented calls."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace


@contextmanager
def _repo_class(failure: str) -> Iterator[Any]:
    """DVC in this process, without its advice. Its error becomes the user's, after the words `failure`."""
    switch_off_telemetry()
    from dvc.exceptions import DvcException
    from dvc.logger import set_loggers_level
    from dvc.repo import Repo

    try:
        with set_loggers_level(logging.WARNING):
            yield Repo
    except (DvcException, OSError) as error:
        raise UserError(f"{failure}: {error}") from None


def start_repo(folder: Path, git_root: Path | None) -> None:
    """`dvc init`, with no telemetry."""
    with _repo_class(f"DVC cannot start in {folder}") as repo_class:
        repo = repo_class.init(str(folder), no_scm=git_root is None, subdir=git_root not in (None, folder))
        with repo, repo.config.edit() as config:
            config["core"].update(analytics="false", check_update="false")


def add_files(folder: Path, names: Sequence[str]) -> None:
    """`dvc --wait-for-lock add`. As a command it takes a second to start, where a forked stage has DVC imported."""
    with (
        _repo_class(f"DVC could not track {', '.join(names)}") as repo_class,
        repo_class(str(folder), _wait_for_lock=True) as repo,
    ):
        repo.add([str(folder / name) for name in names])


def cached_runs(workspace: Workspace) -> Iterator[dict[str, Path]]:
    """The files that each cached evaluation read, the newest first. DVC has no call that lists its run cache."""
    with _repo_class("DVC cannot read its cache") as repo_class, repo_class(str(workspace.root)) as repo:
        entries, stored = Path(repo.stage_cache.cache_dir).glob("*/*/*"), repo.cache.local.oid_to_path
    for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
        stage: Any = YAML(typ="safe").load(entry)
        listings = {dep["path"]: Path(stored(dep["md5"])) for dep in stage.get("deps", []) if "nfiles" in dep}
        if stage["cmd"].endswith("stage evaluate") and all(path.exists() for path in listings.values()):
            yield {
                f"{folder}/{file['relpath']}": Path(stored(file["md5"]))
                for folder, listing in listings.items()
                for file in json.loads(listing.read_bytes())
            }


def other_stores(folder: Path) -> list[str]:
    """The remotes, and a cache that is not the workspace's own."""
    with _repo_class("DVC cannot read its settings") as repo_class, repo_class(str(folder)) as repo:
        cache = Path(repo.cache.local_cache_dir).resolve()
        remotes = [f"remote {name!r}" for name in repo.config["remote"]]
    return remotes + [f"cache in {cache}"] * (cache != folder.resolve() / ".dvc" / "cache")


def run_command(arguments: list[str]) -> int:
    """What the `dvc` script calls. Its Python API prints nothing of a stage's progress."""
    from dvc.cli import main

    return int(main(arguments))


def intercept_commands(run: Callable[[str, str, Mapping[str, str]], int | None]) -> None:
    """Offer each stage's command to `run`, which gives its exit status or None. DVC has no hook for this.

    If a later DVC starts commands another way, they run as its ordinary subprocesses, only more slowly.
    """
    from dvc.stage import run as commands
    from dvc.stage.exceptions import StageCmdFailedError

    ordinary: Any = getattr(commands, "_run", None)

    def intercepted(executable: str, command: str, **options: Any) -> None:
        if (status := run(command, options["cwd"], options["env"])) is None:
            ordinary(executable, command, **options)
        elif status:
            raise StageCmdFailedError(command, status)

    commands._run = intercepted
