"""All that is taken from DVC beyond its commands and its documented calls."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.workspace import Workspace


def cached_runs(workspace: Workspace) -> Iterator[dict[str, Path]]:
    """The files that each cached evaluation read, the newest first. DVC has no call that lists its run cache."""
    switch_off_telemetry()
    from dvc.repo import Repo

    with Repo(str(workspace.root)) as repo:
        entries, stored = Path(repo.stage_cache.cache_dir).glob("*/*/*"), repo.cache.local.oid_to_path
    for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
        stage: Any = YAML(typ="safe").load(entry)
        listings = {each["path"]: Path(stored(each["md5"])) for each in stage.get("deps", []) if "nfiles" in each}
        if stage["cmd"].endswith("stage evaluate") and all(path.exists() for path in listings.values()):
            yield {
                f"{folder}/{file['relpath']}": Path(stored(file["md5"]))
                for folder, listing in listings.items()
                for file in json.loads(listing.read_bytes())
            }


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
